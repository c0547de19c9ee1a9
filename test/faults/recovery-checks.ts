// What the same processes must do again once a fault is over.
import assert from 'node:assert/strict';
import { randomUUID } from 'node:crypto';
import { deferred, eventually, sleep } from '../support/wait.js';
import { read, type Fleet } from './fleet.js';
import type { Evidence } from './load-checks.js';
import { burst, call, tally, type Exchange } from './load.js';
import { ACCEPTED, LIMIT, RECOVERY_MS, type Route } from './settings.js';

const outcomesOf = (exchanges: Exchange[]) => tally(exchanges.map(({ outcome }) => outcome));

/** Waits for an assertion, at a pace that adds little load. */
function inTime(check: () => Promise<unknown>): Promise<unknown> {
  return eventually(
    () => check().catch((error) => sleep(150).then(() => Promise.reject(error))),
    RECOVERY_MS,
  );
}

export async function everyInstanceServes(fleet: Fleet): Promise<void> {
  const successes = { strict: '200', dependency: '200', awaited: '201' };
  for (const [route, outcome] of Object.entries(successes)) {
    // Several clients for each instance, to reach every node of a Cluster.
    const count = fleet.serving.length * (route === 'strict' ? 6 : 1);
    await inTime(async () => {
      const outcomes = outcomesOf(await burst(fleet, count, route as Route));
      assert.deepEqual({ route, outcomes }, { route, outcomes: { [outcome]: count } });
    });
  }
}

export async function limitIsExact({ fleet }: Evidence): Promise<void> {
  for (let client = 0; client < 4; client++) {
    const outcomes = outcomesOf(await burst(fleet, 4 * LIMIT, 'limited', randomUUID()));
    assert.deepEqual(outcomes, { 200: LIMIT, rate_limited: 3 * LIMIT });
  }
}

/** Only one instance calls the dependency, so the others can learn its state only from Redis. */
export async function circuitIsShared({ fleet, upstream }: Evidence): Promise<void> {
  const [caller] = fleet.serving;
  const callUntil = (outcome: string) =>
    eventually(async () => assert.equal((await call(caller, 'dependency')).outcome, outcome));
  const everyStateIs = (expected: RegExp) =>
    eventually(async () => {
      for (const instance of fleet.serving) {
        assert.match(`${instance.name} ${await read(instance, '/circuit')}`, expected);
      }
    });
  await everyStateIs(/closed/);
  upstream.failing = true;
  try {
    await callUntil('circuit_open');
    await everyStateIs(/open/);
  } finally {
    upstream.failing = false;
  }
  await callUntil('200');
  await everyStateIs(/closed/);
}

/** Fills every slot with a job that does not end, then floods the queue. */
export async function queueIsExact({ fleet, upstream }: Evidence): Promise<void> {
  const { concurrency, maxDepth } = ACCEPTED;
  const emptied = () =>
    inTime(async () => {
      const { depth, running } = await read(fleet.serving[0], '/queue');
      assert.deepEqual({ depth, running }, { depth: 0, running: 0 });
    });
  const workersOf = (jobs: Exchange[]) =>
    jobs.flatMap(({ token }) => upstream.runs.get(token) ?? []);
  const gate = deferred();
  await emptied();
  upstream.gate = gate.promise;
  try {
    const running = await burst(fleet, concurrency, 'accepted');
    await inTime(async () => assert.equal(workersOf(running).length, concurrency, 'slots in use'));
    const flood = await burst(fleet, 3 * maxDepth, 'accepted');
    assert.deepEqual(outcomesOf(flood), { 202: maxDepth, queue_full: 2 * maxDepth });
    assert.deepEqual(workersOf(flood), [], 'jobs ran past the concurrency');
  } finally {
    upstream.gate = undefined;
    gate.resolve();
  }
  await emptied();
}

export async function everyWorkerWorks({ fleet, upstream }: Evidence): Promise<void> {
  const idle = new Set(fleet.serving.filter(({ role }) => role.worker).map(({ name }) => name));
  await inTime(async () => {
    for (const { token } of await burst(fleet, 8, 'awaited')) {
      for (const worker of upstream.runs.get(token) ?? []) idle.delete(worker);
    }
    assert.deepEqual([...idle], []);
  });
}
