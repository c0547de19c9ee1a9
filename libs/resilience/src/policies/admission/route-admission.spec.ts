import { expect, it } from '@jest/globals';
import { exponential, seededRandom } from '../../../../../test/support/simulation.js';
import { Call } from '../../core/calls/call.js';
import { Environment } from '../../core/environment.js';
import { ManualClock } from '../../testing/manual-clock.js';
import { RouteAdmission } from './route-admission.js';

const BUDGET_MS = 2000;
const TROUBLE_AT = 6000;

type TimeOf = (sinceTroubleMs: number, random: () => number) => number;

/** Twelve users a second meet a dependency with room for all. Gives the share of the timely that was served. */
async function play(timeOf: TimeOf, seed: number) {
  const [clock, random] = [new ManualClock(), seededRandom(seed)];
  const admission = new RouteAdmission('route', BUDGET_MS, undefined, new Environment(clock));
  let [timely, served] = [0, 0];
  const visit = async (ms: number) => {
    const endsAt = clock.now() + BUDGET_MS;
    const run = await admission.enter(new Call({} as never, []));
    const leftMs = endsAt - clock.now();
    if (ms < leftMs) served++;
    clock.setTimer(() => admission.leave(run, ms < leftMs), Math.min(ms, leftMs));
  };
  while (clock.now() < 30_000) {
    const ms = timeOf(clock.now() - TROUBLE_AT, random);
    if (ms < BUDGET_MS) timely++;
    visit(ms).catch(() => undefined);
    await clock.advance(exponential(1000 / 12, random));
  }
  await clock.advance(BUDGET_MS);
  return served / timely;
}

it.each<[string, number, TimeOf]>([
  ['is always close to its deadline', 1, (_, random) => 1600 + 250 * random()],
  ['slows to just within it', 1, (at, random) => (at < 0 ? 100 : 1600 + 350 * random())],
  ['slows, and is at times late', 0.99, (at, random) => (at < 0 ? 100 : 1200 + 1100 * random())],
  ['is slow, and hangs for some', 1, (at, random) => (at > 0 && random() < 0.3 ? Infinity : 1000)],
  [
    'is quick, and hangs for most',
    0.97,
    (at, random) => (at > 0 && random() < 0.7 ? Infinity : 150),
  ],
  ['is slow, and stalls once', 0.94, (at) => (at > 0 && at < 4000 ? 3000 : 1500)],
])('a route that %s serves %d of what it could', async (_name, share, timeOf) => {
  let total = 0;
  for (let seed = 1; seed <= 10; seed++) total += await play(timeOf, seed);
  expect(total / 10).toBeGreaterThanOrEqual(share);
});
