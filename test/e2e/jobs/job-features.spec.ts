import { AsyncLocalStorage } from 'node:async_hooks';
import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Exclude } from 'class-transformer';
import {
  Backpressure,
  isDependencyFailure,
  QueueRegistry,
  RateLimit,
  ResilienceControl,
} from 'nestjs-breakwater';
import { bootApp } from '../../support/app.js';
import { bootJobs, outcomeOf, tally, untilJob, useJobsRedis } from '../../support/durable-rig.js';
import { deferred, eventually, sleep } from '../../support/wait.js';

const rig = useJobsRedis();

describe('a refusal inside a job', () => {
  it('is waited out in place when it comes from a limit', async () => {
    const mailed = [];

    @Injectable()
    class Mailer {
      @Backpressure({ name: 'jobs', durable: true })
      async mailAll(people: number[]) {
        for (const person of people) await this.mail(person);
      }

      @RateLimit({ limit: 5, window: 500 })
      async mail(person: number) {
        mailed.push(person);
      }
    }
    const { get } = await bootApp({ resilience: rig.resilience, providers: [Mailer] });
    const queue = get(QueueRegistry).get('jobs');
    const people = [1, 2, 3, 4, 5, 6, 7, 8];
    await untilJob(queue, await queue.enqueue(people), { state: 'completed' });
    expect(mailed).toEqual(people);
  });

  it('is waited out in place, in order, when another durable queue is full', async () => {
    const ran = [];
    const small = { name: 'small', concurrency: 1, maxDepth: 1 };
    const inner = await rig.boot(small, (n) => sleep(10, ran.push(n)));
    const inputs = [1, 2, 3, 4, 5, 6];
    const { queue } = await rig.boot({}, () => Promise.all(inputs.map((n) => inner.call(n))));
    await untilJob(queue, await queue.enqueue(), { state: 'completed' });
    expect(ran).toEqual(inputs);
  });
});

describe('a call nested in its own queue', () => {
  it('takes a free slot, and is refused in time when it recurses past every slot', async () => {
    const { call } = await rig.boot({ concurrency: 2, maxWait: 500 }, (depth) =>
      depth > 0 ? call(depth - 1) : 'leaf',
    );
    expect([await call(1), await outcomeOf(call(2)), await call(1)]).toEqual([
      'leaf',
      'queue_timeout',
      'leaf',
    ]);
  });

  it('keeps to the limit when each starts the next', async () => {
    let [running, mostRunning] = [0, 0];
    const { call, queue } = await rig.boot({ concurrency: 2 }, async (page) => {
      mostRunning = Math.max(mostRunning, ++running);
      if (page < 40) void call(page + 1);
      await sleep(15);
      running--;
    });
    await queue.enqueue(1);
    await eventually(async () => expect((await queue.stats()).completed).toBe(40));
    expect(mostRunning).toBeLessThanOrEqual(2);
  });

  it('waits no longer by way of another durable queue, inside a job', async () => {
    @Injectable()
    class Pair {
      @Backpressure({ name: 'first', durable: true, concurrency: 1 })
      async first(again: boolean) {
        return again ? this.second() : 'inner';
      }

      @Backpressure({ name: 'second', durable: true, concurrency: 1 })
      async second() {
        return this.first(false);
      }
    }
    const { get } = await bootApp({ resilience: rig.resilience, providers: [Pair] });
    const queue = get(QueueRegistry).get('first');
    const job = await queue.enqueue(true);
    await untilJob(queue, job, { state: 'failed', error: { code: 'queue_timeout' } });
  });

  it('is refused at once when it is a follow-up job that does not fit', async () => {
    const { call, queue } = await rig.boot({ concurrency: 1, maxDepth: 1 }, (isFirst) =>
      isFirst ? Promise.all([1, 2].map(() => outcomeOf(queue.enqueue()))) : undefined,
    );
    expect(await call(true)).toEqual(['ok', 'queue_full']);
  });
});

it('reports each job that fails, is dropped or expires, unless its caller is told', async () => {
  const gate = deferred();
  const options = { concurrency: 1, maxDepth: 1, overflow: 'drop-oldest', maxWait: 1000 } as const;
  const { call, queue, eventsOf } = await rig.boot(options, () => gate.promise);
  const failed = await queue.enqueue();
  await untilJob(queue, failed, { state: 'running' });
  const [dropped, expired] = [await queue.enqueue(), await queue.enqueue()];
  await untilJob(queue, expired, { state: 'expired' });
  const error = new Error('No such template');
  gate.reject(error);
  await expect(call()).rejects.toThrow('No such template');
  await queue.stats();
  expect(eventsOf('job')).toMatchObject([
    { ...dropped, policy: 'jobs', state: 'dropped' },
    { ...expired, state: 'expired' },
    { ...failed, state: 'failed', error: { stack: error.stack } },
  ]);
});

it.each([
  [
    new TypeError('fetch failed', {
      cause: Object.assign(new Error('no'), { code: 'ECONNRESET' }),
    }),
  ],
  [Object.assign(new Error('Not found'), { response: { status: 404, data: 'a secret' } })],
  [new Error('wrapped', { cause: Object.assign(new Error('no'), { response: { status: 400 } }) })],
])('gives the caller the cause, status and verdict of %p', async (thrown: any) => {
  const { call } = await rig.boot({}, () => Promise.reject(thrown));
  const error = await call().catch((caught) => caught);
  expect(isDependencyFailure(error)).toBe(isDependencyFailure(thrown));
  expect(error.response).toEqual(thrown.response && { status: 404 });
  expect({ ...error.cause }).toMatchObject({ ...thrown.cause });
  expect(error.cause?.message).toBe(thrown.cause?.message);
});

it('adds a job once for an idempotency key, across instances and when full', async () => {
  const options = {
    worker: false,
    maxDepth: 2,
    owner: (order) => order.tenant,
    idempotencyKey: (order) => order.key,
  };
  const [a, b] = [await rig.boot(options), await rig.boot(options)];
  const order = { tenant: 'acme', key: 'a-secret-key' };
  const sends = Array.from({ length: 20 }, (_, n) => (n % 2 ? a : b).queue.enqueue(order));
  const ids = (await Promise.all(sends)).map(({ jobId }) => jobId);
  expect(tally(ids)).toEqual({ [ids[0]]: 20 });
  expect((await a.queue.enqueue({ ...order, tenant: 'globex' })).jobId).not.toBe(ids[0]);
  expect(await b.queue.enqueue(order)).toEqual({ jobId: ids[0] });
  expect(await b.queue.job(ids[0], { owner: 'acme' })).toEqual({ state: 'waiting', attempts: 0 });
  expect(await b.queue.job(ids[0], { owner: 'globex' })).toBeUndefined();
  expect((await rig.keys()).join()).not.toMatch(/secret|acme/);

  await rig.boot({ ...options, worker: true, keep: 200 });
  await eventually(async () => expect((await rig.keys()).join()).not.toContain('idem'));
  expect((await a.queue.enqueue(order)).jobId).not.toBe(ids[0]);
});

it('runs a failed job again once, however many instances ask, and within the depth', async () => {
  const worker = await rig.boot({ maxDepth: 1 }, () => Promise.reject(new Error('down')));
  const { queue } = await rig.boot({ maxDepth: 1, worker: false });
  const jobs = [];
  for (const input of ['a', 'b']) {
    jobs.push(await queue.enqueue(input));
    await untilJob(queue, jobs.at(-1), { state: 'failed' });
  }
  await worker.close();
  const error = { name: 'Error', message: 'down' };
  expect(await queue.failed({ limit: 1 })).toEqual([
    { ...jobs[1], error, failedAt: expect.any(Number) },
  ]);
  const [a, b] = jobs.map(({ jobId }) => jobId);
  expect(await Promise.all([queue.retry(a), queue.retry(a)])).toEqual([true, false]);
  expect(await outcomeOf(queue.retry(b))).toBe('queue_full');
  await rig.boot({ maxDepth: 1 });
  await untilJob(queue, jobs[0], { state: 'completed', result: 'a' });
  expect([await queue.retry(a), await queue.retry('meta')]).toEqual([false, false]);
  expect(await queue.failed()).toMatchObject([jobs[1]]);
});

it("keeps an argument's hidden fields out of the result of a job that is run again", async () => {
  class User {
    name = 'Ann';
    @Exclude() passwordHash = 'secret';
  }
  let runs = 0;
  const { queue } = await rig.boot({}, (user) => (runs++ ? user : Promise.reject(new Error('no'))));
  const job = await queue.enqueue(new User());
  await untilJob(queue, job, { state: 'failed' });
  await queue.retry(job.jobId);
  await untilJob(queue, job, { state: 'completed' });
  expect((await queue.job(job.jobId)).result).toEqual({ name: 'Ann' });
});

it('hides only the field of the argument that has it, wherever that stands', async () => {
  class User {
    name = 'Ann';
    @Exclude() id = 7;
  }
  const { call } = await rig.boot({}, ({ users, again, order }) => ({ order, users, again }));
  const user = new User();
  const order = { id: 1, lines: [{ id: 2 }] };
  expect(await call({ order, users: new Map([['a', [user]]]), again: user })).toEqual({
    order,
    users: new Map([['a', [{ name: 'Ann' }]]]),
    again: { name: 'Ann' },
  });
});

it("carries the caller's context to another instance", async () => {
  const storage = new AsyncLocalStorage();
  const jobContext = {
    capture: () => storage.getStore(),
    restore: (value, run) => storage.run(value, run),
  };
  const resilience = { ...rig.resilience, jobContext };
  await bootJobs(resilience, {}, () => storage.getStore());
  const { call } = await bootJobs(resilience, { worker: false });
  const request = { user: 7, at: new Date(5) };
  expect([await storage.run(request, call), await call()]).toEqual([request, undefined]);
  await expect(storage.run({ log() {} }, call)).rejects.toThrow('jobContext.capture().log is a');
});

describe('ResilienceControl', () => {
  it('pauses a queue on every worker, one that starts later too', async () => {
    const ran = [];
    const { queue, get } = await rig.boot({}, (input) => ran.push(input));
    await get(ResilienceControl).pause('jobs');
    await rig.boot({}, (input) => ran.push(input));
    const job = await queue.enqueue('a');
    await eventually(async () => expect((await queue.stats()).stalledMs).toBeGreaterThan(700));
    expect(ran).toEqual([]);
    await get(ResilienceControl).resume('jobs');
    await untilJob(queue, job, { state: 'completed' });
  });

  it('changes the concurrency and depth of a queue that has waiting jobs', async () => {
    const gate = deferred();
    const { queue, get } = await rig.boot({ concurrency: 1, maxDepth: 3 }, () => gate.promise);
    const flood = async () =>
      tally(await Promise.all(Array.from({ length: 9 }, () => outcomeOf(queue.enqueue()))));
    try {
      expect(await flood()).toEqual({ ok: 4, queue_full: 5 });
      await get(ResilienceControl).override({ queues: { jobs: { concurrency: 3, maxDepth: 5 } } });
      await eventually(async () =>
        expect(await queue.stats()).toMatchObject({ running: 3, depth: 1 }),
      );
      expect(await flood()).toEqual({ ok: 4, queue_full: 5 });
    } finally {
      gate.resolve();
    }
  });
});
