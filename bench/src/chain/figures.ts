import { PATIENCE_MS, TRIES } from './shape.js';
import type { Period, Visit } from './users.js';

const isIn = ({ from, to }: Period, time = NaN): boolean => from <= time && time < to;

export const arrivalsIn = (period: Period, visits: Visit[]): Visit[] =>
  visits.filter(({ arrivedAt }) => isIn(period, arrivedAt));

/** Orders a second that reached a user who was still waiting. */
export function servedIn(period: Period, visits: Visit[]): number {
  const served = visits.filter(({ servedAt }) => isIn(period, servedAt));
  return (1000 * served.length) / (period.to - period.from);
}

const percent = (visits: Visit[], test: (visit: Visit) => boolean): number =>
  (100 * visits.filter(test).length) / visits.length;

export const percentOfCheckouts = (visits: Visit[]): number =>
  percent(
    visits.filter(({ isCheckout }) => isCheckout),
    ({ servedAt }) => servedAt !== undefined,
  );

export const percentAtFirstTry = (visits: Visit[]): number =>
  percent(visits, ({ servedAt, tries }) => servedAt !== undefined && tries.length === 1);

/** From a user's arrival to the answer. One who got none counts as having waited out every try. */
export function waitMs(share: number, visits: Visit[]): number {
  const waits = visits.map(({ arrivedAt, servedAt }) =>
    servedAt === undefined ? TRIES * PATIENCE_MS : servedAt - arrivedAt,
  );
  return waits.sort((a, b) => a - b)[Math.ceil(share * waits.length) - 1] ?? NaN;
}
