import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { Worker } from 'bullmq';
import { outcomeOf, tally, untilJob, useJobsRedis } from '../../support/durable-rig.js';
import { deferred, eventually, sleep } from '../../support/wait.js';

const rig = useJobsRedis();
const key = (job) => job.key;

it("holds each key's concurrency across instances, through delays, attempts and cancellations", async () => {
  const job = fc.record({
    key: fc.nat(3),
    instance: fc.nat(1),
    delay: fc.constantFrom(0, 0, 30, 200),
    failures: fc.nat(2),
    cancels: fc.constantFrom(false, false, false, true),
  });
  const jobs = fc.sample(job, { seed: 4, numRuns: 150 });
  const [running, mostRunning] = [Array(4).fill(0), Array(4).fill(0)];
  const runs = jobs.map(() => 0);
  const options = {
    key,
    concurrency: 2,
    attempts: 3,
    backoff: { min: 5, max: 50 },
    delay: (input) => input.delay,
  };
  const work = async ({ key, id, failures }) => {
    mostRunning[key] = Math.max(mostRunning[key], ++running[key]);
    await sleep(5);
    running[key]--;
    if (runs[id]++ < failures) throw new Error('not yet');
  };
  const queues = [(await rig.boot(options, work)).queue, (await rig.boot(options, work)).queue];
  await Promise.all(
    jobs.map(async (input, id) => {
      const accepted = await queues[input.instance].enqueue({ ...input, id });
      const isCancelled = input.cancels && (await queues[0].cancel(accepted.jobId));
      await untilJob(queues[1], accepted, { state: isCancelled ? 'cancelled' : 'completed' });
      if (!isCancelled) expect(runs[id]).toBe(input.failures + 1);
    }),
  );
  expect(mostRunning).toEqual([2, 2, 2, 2]);
  await eventually(async () => {
    expect(await queues[0].stats()).toMatchObject({ depth: 0, running: 0, delayed: 0 });
    expect((await rig.keys()).filter((name) => /bw1:(?!state|workers)/.test(name))).toEqual([]);
  });
});

it("holds a key's depth exactly across instances, with its delayed jobs", async () => {
  const options = { key, maxDepth: 5, delay: '1h' };
  const queues = [(await rig.boot(options)).queue, (await rig.boot(options)).queue];
  const flood = async (key: string) =>
    tally(
      await Promise.all(
        Array.from({ length: 20 }, (_, n) => outcomeOf(queues[n % 2].enqueue({ key }))),
      ),
    );
  expect([await flood('secret'), await flood('b')]).toEqual(
    Array(2).fill({ ok: 5, queue_full: 15 }),
  );
  expect((await rig.keys()).join()).not.toContain('secret');
  await rig.bullmq().drain(true);
  expect(await flood('b')).toEqual({ ok: 5, queue_full: 15 });
});

it("frees a key's slot when its job's end is never reported", async () => {
  const options = { key, concurrency: 1 };
  const { queue } = await rig.boot({ ...options, worker: false });
  await queue.enqueue({ key: 'a' });
  const second = await queue.enqueue({ key: 'a' });
  const stranger = new Worker('jobs', null, rig.bullmq().opts);
  await (await stranger.getNextJob('token')).moveToCompleted({ v: 1 }, 'token', false);
  await stranger.close();
  await rig.boot(options);
  await untilJob(queue, second, { state: 'completed' });
});

it('takes the jobs that were stored before the queue had keys as those of one key', async () => {
  const before = await rig.boot({ worker: false });
  await Promise.all([1, 2, 3, 4, 5].map(() => before.queue.enqueue({})));
  await before.close();
  const gate = deferred();
  const { queue } = await rig.boot({ key, concurrency: 2 }, () => gate.promise);
  await eventually(async () =>
    expect(await queue.stats()).toMatchObject({ running: 2, depth: 3, delayed: 0 }),
  ).finally(gate.resolve);
  await eventually(async () => expect((await queue.stats()).completed).toBe(5));
});

it('cancels a job that another instance runs', async () => {
  const started = deferred<AbortSignal>();
  await rig.boot(
    {},
    (_, signal) => (started.resolve(signal), sleep(20_000, undefined, { signal })),
  );
  const { queue } = await rig.boot({ worker: false });
  const job = await queue.enqueue();
  const signal = await started.promise;
  expect(await queue.cancel(job.jobId)).toBe(true);
  await eventually(async () =>
    expect([signal.aborted, (await queue.stats()).running]).toEqual([true, 0]),
  );
  expect(await queue.job(job.jobId)).toEqual({ state: 'cancelled', attempts: 1 });
});
