// What must be true of the requests that were sent while a fault struck.
import assert from 'node:assert/strict';
import { eventually } from '../support/wait.js';
import type { Fault } from './faults.js';
import { read, type Fleet } from './fleet.js';
import { tally, type Exchange } from './load.js';
import { LIMIT, RECOVERY_MS, REPLICAS_MS, ROUTES, SLACK_MS, type Route } from './settings.js';
import type { Upstream } from './upstream.js';

export interface Evidence {
  fault: Fault;
  struckAt: number;
  exchanges: Exchange[];
  fleet: Fleet;
  upstream: Upstream;
}

function assertNone(offenders: Exchange[]): void {
  const examples = offenders
    .slice(0, 3)
    .map(
      ({ route, instance, tookMs, outcome, text = '' }) =>
        `/${route} on ${instance.name}: ${outcome} after ${tookMs} ms ${text}`,
    );
  assert(offenders.length === 0, `${offenders.length} requests, such as\n${examples.join('\n')}`);
}

export function answersInTime({ exchanges, fault }: Evidence): void {
  const deadlineOf = (route: Route) =>
    ROUTES[route].deadlineMs +
    (route === 'accepted' && fault.topology !== 'single' ? REPLICAS_MS : 0);
  assertNone(exchanges.filter(({ route, tookMs }) => tookMs > deadlineOf(route) + SLACK_MS));
}

export function answersAsDocumented({ exchanges, fault }: Evidence): void {
  const isRight = ({ route, outcome, instance, text, token }: Exchange) => {
    if (outcome === 'unanswered') return instance.signal === 'SIGKILL';
    if (outcome === 'shutting_down') return instance.signal === 'SIGTERM';
    if (outcome === 'store_unavailable' && fault.healthy) return false;
    return ROUTES[route].outcomes.includes(outcome) && (outcome !== '201' || text === token);
  };
  assertNone(exchanges.filter((exchange) => !isRight(exchange)));
}

/** Without this, a fault that missed its mark would pass every other check. */
export function faultWasFelt({ exchanges, fault }: Evidence): void {
  if (fault.healthy || fault.brief) return;
  assert(
    exchanges.some(({ outcome }) => outcome === 'store_unavailable'),
    'no call found Redis unavailable',
  );
}

export function limitsHold({ exchanges, fault }: Evidence): void {
  if (fault.forgets) return;
  const admitted = exchanges.filter(
    ({ route, outcome }) =>
      outcome === '200' && (route === 'strict' || (route === 'limited' && fault.healthy)),
  );
  const counts = tally(admitted.map(({ route, token }) => route + token));
  assertNone(admitted.filter(({ route, token }) => counts[route + token] > LIMIT));
}

export async function acceptedJobsEnd(evidence: Evidence): Promise<void> {
  const { exchanges, fault, struckAt, fleet, upstream } = evidence;
  const mayBeForgotten = ({ sentAt, outcome }: Exchange) =>
    fault.forgets === 'everything' ? sentAt <= struckAt : fault.forgets && outcome !== '202';
  const jobs = exchanges.filter(({ route, jobId }) => route === 'accepted' && jobId);
  assert(jobs.length > 0, 'no job was accepted');
  for (const job of jobs) {
    const view = await eventually(async () => {
      const view = await read(fleet.serving[0], `/jobs/${job.jobId}`);
      assert.match(`${view.state}`, /completed|failed|missing/);
      return view;
    }, RECOVERY_MS);
    const ran = upstream.runs.has(job.token);
    // A refusal with an id says only that the job may exist.
    if (view.state === 'missing' && (mayBeForgotten(job) || (job.outcome !== '202' && !ran))) {
      continue;
    }
    assert.deepEqual(
      { state: view?.state, result: view?.result, ran },
      { state: 'completed', result: job.token, ran: true },
    );
  }
}

export function refusedJobsNeverRun({ exchanges, upstream }: Evidence): void {
  const refusals = ['queue_full', 'queue_timeout', 'store_unavailable'];
  const refused = exchanges.filter(({ outcome, jobId }) => refusals.includes(outcome) && !jobId);
  assertNone(refused.filter(({ token }) => upstream.runs.has(token)));
}

/** Node ends a process on an unhandled rejection. With no logger, any output is a stray error. */
export function noProcessCrashes({ fleet }: Evidence): void {
  for (const { name, signal, process } of fleet.everStarted) {
    const ending = process.child.signalCode ?? process.child.exitCode;
    const expected = signal === 'SIGTERM' ? 0 : (signal ?? null);
    const output = process.output().slice(0, 1500);
    assert(ending === expected, `${name} ended with ${ending}\n${output}`);
    assert(output === '', `${name} printed\n${output}`);
  }
}
