import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { outcomeOf, useJobsRedis } from '../../support/durable-rig.js';
import { eventually, sleep } from '../../support/wait.js';

const rig = useJobsRedis();

const COUNTS = ['completed', 'failed', 'refused', 'dropped', 'expired', 'cancelled', 'timedOut'];
const NEVER_RAN = ['queue_full', 'dropped', 'queue_timeout', 'expired'];

const step = fc.record({
  instance: fc.nat(1),
  way: fc.constantFrom('await', 'enqueue', 'cancel'),
  priority: fc.constantFrom('high', 'normal', 'low'),
  tenant: fc.nat(3),
  runMs: fc.constantFrom(0, 0, 5, 20, 60),
  fails: fc.boolean(),
  pauseMs: fc.constantFrom(0, 0, 0, 5),
});

it.each(['reject', 'drop-oldest', 'defer'] as const)(
  'ends every call in one outcome and leaks nothing, with %s',
  async (overflow) => {
    const steps = fc.sample(step, { seed: 11, numRuns: 200 });
    const runs = steps.map(() => 0);
    let running = 0;
    let mostRunning = 0;
    const options = {
      overflow,
      concurrency: 3,
      maxDepth: 6,
      maxWait: 80,
      timeout: 40,
      priority: (input) => input.priority,
      fairBy: (input) => input.tenant,
    };
    const work = async ({ id, runMs, fails }) => {
      runs[id]++;
      mostRunning = Math.max(mostRunning, ++running);
      await sleep(runMs);
      running--;
      if (fails) throw new Error('failed');
    };
    const instances = [await rig.boot(options, work), await rig.boot(options, work)];

    const outcomes = [];
    for (const [id, input] of steps.entries()) {
      const { call, queue } = instances[input.instance];
      const signal = input.way === 'cancel' ? AbortSignal.timeout(10) : undefined;
      const ending = ({ jobId }) =>
        eventually(async () => {
          const { state } = await queue.job(jobId);
          expect(state).not.toMatch(/waiting|running/);
          return state;
        });
      outcomes.push(
        input.way === 'enqueue'
          ? queue.enqueue({ ...input, id }).then(ending, (error) => error.code)
          : outcomeOf(call({ ...input, id }, signal)),
      );
      if (input.pauseMs) await sleep(input.pauseMs);
    }
    for (const [id, outcome] of (await Promise.all(outcomes)).entries()) {
      if (outcome === DOMException.TIMEOUT_ERR) expect(runs[id]).toBeLessThanOrEqual(1);
      else expect([outcome, runs[id]]).toEqual([outcome, NEVER_RAN.includes(outcome) ? 0 : 1]);
    }
    expect(mostRunning).toBe(3);
    await eventually(async () => {
      const stats = await Promise.all(instances.map(({ queue }) => queue.stats()));
      expect(stats[0]).toMatchObject({ depth: 0, deferred: 0, running: 0, oldestAgeMs: 0 });
      const counted = stats.flatMap((figures) => COUNTS.map((name) => figures[name]));
      expect(counted.reduce((sum, count) => sum + count)).toBe(steps.length);
    });
    expect((await rig.keys()).filter((key) => /bw1:(?!state|workers)/.test(key))).toEqual([]);
  },
);

it('runs and reads jobs as version 1 stored them', async () => {
  const [waiting, failed] = ['1', '2'].map((last) => `00000000-0000-4000-8000-00000000000${last}`);
  const base = `${rig.resilience.prefix}:jobs:`;
  const job = {
    name: 'Jobs.run',
    opts: '{"attempts":1}',
    delay: 0,
    priority: 0,
    timestamp: Date.now(),
  };
  const error = '{"name":"NotFoundException","message":"Gone","status":404}';
  const thrown = '{"class":"NotFoundException","fields":{"status":404},"response":"Gone"}';
  await rig.server.client
    .multi()
    .hset(base + waiting, { ...job, data: '{"v":1,"json":[{"rows":5}]}' })
    .lpush(`${base}wait`, waiting)
    .zadd(`${base}bw1:arrivals:3`, 1, waiting)
    .hset(base + failed, {
      ...job,
      finishedOn: Date.now(),
      failedReason: `{"v":1,"error":${error},"thrown":${thrown}}`,
    })
    .zadd(`${base}failed`, Date.now(), failed)
    .exec();
  const { queue } = await rig.boot();
  expect(await queue.job(failed)).toMatchObject({ state: 'failed', error: JSON.parse(error) });
  await eventually(async () =>
    expect(await queue.job(waiting)).toEqual({
      state: 'completed',
      attempts: 1,
      result: { rows: 5 },
    }),
  );
});
