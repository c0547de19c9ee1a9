import { expect, it } from '@jest/globals';
import { QueueEvents } from 'bullmq';
import fc from 'fast-check';
import { bootJobs, outcomeOf, tally, useJobsRedis } from '../../support/durable-rig.js';
import { deferred, eventually } from '../../support/wait.js';

const rig = useJobsRedis();

const flood = async (queue, count: number, input?: unknown) =>
  tally(await Promise.all(Array.from({ length: count }, () => outcomeOf(queue.enqueue(input)))));

it.each([
  ['plain', {}],
  ['prioritized', { priority: 7 }],
  ['delayed', { delay: 60_000 }],
])("counts %s jobs that BullMQ's own API added", async (_, opts) => {
  const { queue } = await rig.boot({ maxDepth: 5, worker: false });
  await rig.bullmq().addBulk([1, 2, 3].map((data) => ({ name: 'other', data, opts })));
  expect(await flood(queue, 10)).toEqual({ ok: 2, queue_full: 8 });
  expect(await queue.stats()).toMatchObject({ depth: 5, refused: 8 });
});

it('refuses the sixth of five prioritized jobs, and again while paused', async () => {
  const ran = [];
  await rig.bullmq().pause();
  const { queue } = await rig.boot({ maxDepth: 5, priority: 'high' }, (input) => ran.push(input));
  expect(await flood(queue, 6)).toEqual({ ok: 5, queue_full: 1 });
  expect(await rig.bullmq().getPrioritizedCount()).toBe(5);
  expect(ran).toEqual([]);
  await rig.bullmq().resume();
  await eventually(() => expect(ran).toHaveLength(5));
});

it('admits a burst that fits the slots and the queue, and nothing more', async () => {
  const gate = deferred();
  const { queue } = await rig.boot({ concurrency: 4, maxDepth: 2 }, () => gate.promise);
  expect(await flood(queue, 20)).toEqual({ ok: 6, queue_full: 14 });
  expect(await rig.bullmq().count()).toBeLessThanOrEqual(2);
  await eventually(async () =>
    expect(await queue.stats()).toMatchObject({ running: 4, depth: 2, deferred: 0 }),
  );
  gate.resolve();
  await eventually(async () => expect((await queue.stats()).completed).toBe(6));
});

it('with maxDepth 0 admits only what a worker can start', async () => {
  const gate = deferred();
  const options = { concurrency: 2, maxDepth: 0 };
  const { queue } = await rig.boot({ ...options, worker: false });
  expect(await flood(queue, 3)).toEqual({ queue_full: 3 });
  await rig.boot(options, () => gate.promise);
  expect(await flood(queue, 3)).toEqual({ ok: 2, queue_full: 1 });
  gate.resolve();
});

it("is a queue that BullMQ's tools can read and change", async () => {
  const { queue } = await rig.boot({ maxDepth: 2, worker: false, attempts: 3 });
  const tools = rig.bullmq();
  const events = new QueueEvents('jobs', { ...tools.opts, lastEventId: '0' });
  const waiting = deferred<any>();
  events.once('waiting', waiting.resolve);
  const { jobId } = await queue.enqueue({ rows: 5 });
  expect(await waiting.promise).toMatchObject({ jobId });
  await events.close();

  const [job] = await tools.getWaiting();
  expect(job).toMatchObject({ id: jobId, name: 'Jobs.run', data: { v: 1, json: [{ rows: 5 }] } });
  expect(job.opts.attempts).toBe(3);
  await job.remove();
  expect(await queue.job(jobId)).toBeUndefined();
  expect(await flood(queue, 3)).toEqual({ ok: 2, queue_full: 1 });
  expect(await rig.keys()).toEqual(expect.not.arrayContaining([expect.stringContaining('check')]));
});

it('forgets the tenants of jobs that another tool removed', async () => {
  const { queue } = await rig.boot({ maxDepth: 4, worker: false, fairBy: (tenant) => tenant });
  await flood(queue, 4, 'secret-a');
  expect((await rig.keys()).join()).not.toContain('secret-a');
  await rig.bullmq().drain();
  expect(await flood(queue, 4, 'secret-a')).toEqual({ ok: 3, queue_full: 1 });
  expect(await flood(queue, 3, 'c')).toEqual({ ok: 1, queue_full: 2 });
  await rig.bullmq().drain();
  await queue.stats();
  expect((await rig.keys()).filter((key) => /lane|tenants|arrivals/.test(key))).toEqual([]);
});

it('keeps the queues of two prefixes apart, with a colon in their name too', async () => {
  const name = 'mail:daily';
  const other = await bootJobs({ ...rig.resilience, prefix: 'other' }, { name });
  const { queue } = await rig.boot({ name, worker: false });
  const { jobId } = await queue.enqueue(1);
  expect(await other.call(2)).toBe(2);
  expect(await other.queue.job(jobId)).toBeUndefined();
  expect(await rig.bullmq('mail%3Adaily').count()).toBe(1);
});

it.each(['reject', 'drop-oldest', 'defer'] as const)(
  'admits, drops and orders as the in-process queue does, with %s',
  async (overflow) => {
    const job = fc.record({
      priority: fc.constantFrom('critical', 'high', 'normal', 'normal', 'low'),
    });
    const scripts = fc.sample(fc.array(job, { minLength: 25, maxLength: 25 }), {
      seed: 5,
      numRuns: 3,
    });
    for (const [index, script] of scripts.entries()) {
      const play = async (durable: boolean) => {
        const gate = deferred();
        const order = [];
        const options = { name: `jobs${index}`, durable, overflow, concurrency: 1, maxDepth: 4 };
        const { queue } = await rig.boot(
          { ...options, priority: (input) => input.priority },
          (input) => {
            order.push(input.id);
            return gate.promise;
          },
        );
        await queue.enqueue({ id: 'blocker' });
        await eventually(() => expect(order).toHaveLength(1));
        const admitted = await Promise.all(
          script.map((input, id) => outcomeOf(queue.enqueue({ ...input, id }))),
        );
        const { depth, deferred: parked, dropped } = await queue.stats();
        gate.resolve();
        await eventually(() => expect(order).toHaveLength(1 + depth + parked));
        return { admitted, depth, parked, dropped, order };
      };
      expect(await play(true)).toEqual(await play(false));
    }
  },
);

it('takes a burst far larger than one batch, in order', async () => {
  const { queue } = await rig.boot({ maxDepth: 10_000, worker: false });
  const calls = Array.from({ length: 10_500 }, (_, index) => outcomeOf(queue.enqueue(index)));
  expect(tally(await Promise.all(calls))).toEqual({ ok: 10_000, queue_full: 500 });
  const [first] = await rig.bullmq().getWaiting(0, 0);
  expect(first.data.json).toEqual([0]);
});
