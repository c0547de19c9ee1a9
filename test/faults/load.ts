import { randomUUID } from 'node:crypto';
import { send } from '../support/http-client.js';
import { sleep } from '../support/wait.js';
import type { Fleet, Instance } from './fleet.js';
import type { Random } from './random.js';
import { LIMIT, ROUTES, SLACK_MS, type Route } from './settings.js';

const REQUESTS_PER_SECOND = 50;

export interface Exchange {
  route: Route;
  instance: Instance;
  /** The rate-limited client, or the job's argument. */
  token: string;
  sentAt: number;
  tookMs: number;
  /** A refusal's code, a status, or `'unanswered'`. */
  outcome: string;
  text?: string;
  jobId?: string;
}

export async function call(
  instance: Instance,
  route: Route,
  token: string = randomUUID(),
): Promise<Exchange> {
  const isJob = route === 'accepted' || route === 'awaited';
  const sentAt = performance.now();
  const answer = await send(instance.url, isJob ? 'POST' : 'GET', `/${route}`, {
    ...(isJob ? { json: { token } } : { headers: { 'x-client': token } }),
    signal: AbortSignal.timeout(ROUTES[route].deadlineMs + 5 * SLACK_MS),
  }).catch(() => undefined);
  const tookMs = Math.round(performance.now() - sentAt);
  const outcome = `${answer?.body?.error ?? answer?.status ?? 'unanswered'}`;
  const details = { text: answer?.text, jobId: answer?.body?.jobId };
  return { route, instance, token, sentAt, tookMs, outcome, ...details };
}

/** Sends `count` calls at once, spread over the fleet. */
export function burst({ serving }: Fleet, count: number, route: Route, token?: string) {
  const calls = Array.from({ length: count }, (_, index) =>
    call(serving[index % serving.length], route, token),
  );
  return Promise.all(calls);
}

/** Calls every route at a fixed rate, whatever the answers, for as long as `during` takes. */
export async function underLoad(fleet: Fleet, random: Random, during: () => Promise<void>) {
  const routes = Object.keys(ROUTES) as Route[];
  const calls: Promise<Exchange>[] = [];
  const run = randomUUID();
  const timer = setInterval(() => {
    const route = routes[calls.length % routes.length];
    // Each client asks for three times its limit, then gives way to the next.
    const client = `${run}-${Math.floor(calls.length / (routes.length * 3 * LIMIT))}`;
    const isLimited = route === 'limited' || route === 'strict';
    calls.push(call(random.pick(fleet.serving), route, isLimited ? client : undefined));
  }, 1000 / REQUESTS_PER_SECOND);
  try {
    await sleep(random.between(1200, 2000));
    await during();
  } finally {
    clearInterval(timer);
  }
  return Promise.all(calls);
}

export function tally(values: string[]): Record<string, number> {
  const counts = {};
  for (const value of values) counts[value] = (counts[value] ?? 0) + 1;
  return counts;
}
