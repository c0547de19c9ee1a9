import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import {
  Backpressure,
  CircuitBreaker,
  CircuitRegistry,
  QueueRegistry,
  RateLimit,
  RateLimiter,
  Retry,
  type BackpressureOptions,
  type ResilienceOptions,
} from 'nestjs-breakwater';
import { bootApp } from './app.js';
import { untilJob } from './durable-rig.js';
import { deferred, eventually, sleep } from './wait.js';

const tenantOf = (task) => task.tenant;
const some = <T>(count: number, make: (n: number) => Promise<T>) =>
  Promise.all(Array.from({ length: count }, (_, n) => make(n)));

/** A job that must wait for a quota, a circuit or a backoff gives up its slot. */
export function describeJobWaits(durable: boolean, resilience?: () => ResilienceOptions): void {
  /** `own` goes on the job's method, and `inner` on the provider's method that it calls. */
  async function boot(
    options: BackpressureOptions,
    { own = [], inner = [] }: { own?: MethodDecorator[]; inner?: MethodDecorator[] },
    work: (task: any) => unknown = () => undefined,
  ) {
    const begun = [];
    const all =
      (decorators: MethodDecorator[]): MethodDecorator =>
      (target, key, descriptor) =>
        decorators.reduce((last, one) => one(target, key, last) || last, descriptor);

    @Injectable()
    class Jobs {
      @Backpressure({ name: 'jobs', durable, respond: 'accepted', concurrency: 2, ...options })
      @all(own)
      async run(task: any): Promise<any> {
        begun.push(task.tenant);
        return this.step(task);
      }

      @all(inner)
      async step(task: any) {
        return work(task);
      }
    }
    const setup = { resilience: { ...resilience?.(), shutdownTimeout: 100 }, providers: [Jobs] };
    const { get } = await bootApp(setup);
    const queue = get(QueueRegistry).get('jobs');
    const send = (tenant: string, rest = {}) => get(Jobs).run({ tenant, ...rest });
    return {
      get,
      queue,
      begun,
      send,
      untilDone: (job) => untilJob(queue, job, { state: 'completed' }),
      untilStats: (stats: Record<string, unknown>) =>
        eventually(async () => expect(await queue.stats()).toMatchObject(stats)),
    };
  }

  describe('a job that must wait', () => {
    const daily = { name: 'quota', limit: 100, window: '1d', key: tenantOf };

    it('goes back to storage for a spent quota, if its method has not begun', async () => {
      const own = [RateLimit({ ...daily, wait: '1s' })];
      const { get, send, queue, begun, untilDone, untilStats } = await boot({}, { own });
      await get(RateLimiter).consume('quota', 'spent', 100);
      const [first] = await some(8, () => send('spent'));
      await untilDone(await send('healthy'));
      await untilStats({ running: 0, depth: 8, delayed: 8, stalledMs: 0, failed: 0, cancelled: 0 });
      const view = await queue.job(first.jobId);
      expect(view).toMatchObject({ state: 'waiting', attempts: 0 });
      expect(view.nextRunAt).toBeGreaterThan(Date.now() + 60_000);
      expect(begun).toEqual(['healthy']);
    });

    it("lends its slot inside its method, and a tenant's backlog holds up nobody", async () => {
      const inner = [RateLimit(daily)];
      const { get, send, begun, untilDone } = await boot({ fairBy: tenantOf }, { inner });
      await get(RateLimiter).consume('quota', 'spent', 100);
      await some(100, () => send('spent'));
      await eventually(() => expect(begun.length).toBeGreaterThanOrEqual(2));
      for (const job of await some(20, () => send('healthy'))) await untilDone(job);
      expect(begun.filter((tenant) => tenant === 'spent').length).toBeLessThanOrEqual(4);
    });

    it('takes a slot again before it goes on, and its method runs once', async () => {
      const gate = deferred();
      const steps = [];
      const inner = [RateLimit({ ...daily, limit: 1, window: 1500 })];
      const work = ({ tenant }) => steps.push(tenant) && tenant === 'long' && gate.promise;
      const app = await boot({ concurrency: 1 }, { inner }, work);
      await app.get(RateLimiter).consume('quota', 'spent');
      const [waiter, , last] = [
        await app.send('spent'),
        await app.send('long'),
        await app.send('last'),
      ];
      await eventually(() => expect(steps).toEqual(['long']));
      await eventually(async () =>
        expect((await app.get(RateLimiter).peek('quota', 'long')).remaining).toBe(1),
      );
      await sleep(300);
      expect(steps).toEqual(['long']);
      gate.resolve();
      for (const job of [waiter, last]) await app.untilDone(job);
      expect([app.begun, steps]).toEqual([
        ['spent', 'long', 'last'],
        ['long', 'spent', 'last'],
      ]);
    });

    it('holds no slot through a long pause of @Retry', async () => {
      const own = [Retry({ backoff: { min: '1m', max: '2m' } })];
      const work = ({ tenant }) => tenant === 'dead' && Promise.reject(new Error('down'));
      const { send, untilDone, untilStats } = await boot({}, { own }, work);
      await some(8, () => send('dead'));
      await untilDone(await send('healthy'));
      await untilStats({ running: 0, depth: 0, failed: 0 });
    });

    it('is one of a bounded number that lend, and frees its place when cancelled', async () => {
      const inner = [Retry({ backoff: { min: '1m', max: '2m' } })];
      const fail = () => Promise.reject(new Error('down'));
      const { send, queue, begun, untilStats } = await boot({ concurrency: 1 }, { inner }, fail);
      const jobs = await some(40, () => send('dead'));
      await untilStats({ running: 1, depth: 7 });
      await eventually(() => expect(begun).toHaveLength(33));
      await queue.cancel(jobs[32].jobId);
      await queue.cancel(jobs[0].jobId);
      await untilStats({ cancelled: 2, running: 1, depth: 5 });
    });

    it('is stored while its circuit is open, and runs when it closes', async () => {
      const own = [CircuitBreaker({ name: 'endpoint', resetTimeout: 500 })];
      const { get, send, begun, untilDone, untilStats } = await boot({}, { own });
      get(CircuitRegistry).get('endpoint').forceOpen();
      const jobs = await some(30, () => send('a'));
      await untilStats({ delayed: 30, running: 0 });
      get(CircuitRegistry).get('endpoint').reset();
      for (const job of jobs) await untilDone(job);
      expect(begun).toHaveLength(30);
    });

    it('expires if an open circuit outlasts its maxWait', async () => {
      const own = [CircuitBreaker({ name: 'endpoint', resetTimeout: '1m' })];
      const { get, send, queue } = await boot({ maxWait: 500 }, { own });
      get(CircuitRegistry).get('endpoint').forceOpen();
      await untilJob(queue, await send('a'), { state: 'expired' });
    });

    it("waits in place for a circuit's execute too", async () => {
      const work = () =>
        app
          .get(CircuitRegistry)
          .get('other', 'a')
          .execute(() => 'sent');
      const inner = [CircuitBreaker({ name: 'other', key: tenantOf })];
      const app = await boot({}, { inner }, work);
      app.get(CircuitRegistry).get('other', 'a').forceOpen();
      const job = await app.send('b');
      await eventually(() => expect(app.begun).toEqual(['b']));
      await app.untilStats({ running: 0, depth: 0, failed: 0 });
      app.get(CircuitRegistry).get('other', 'a').reset();
      await untilJob(app.queue, job, { state: 'completed', result: 'sent', attempts: 1 });
    });

    it("keeps its slot while it has another queue's, which the next job would wait for", async () => {
      const paced = RateLimit({ name: 'paced', limit: 1, window: 1200, wait: '5s', key: 'global' });
      const inner = [paced, Backpressure({ concurrency: 1 })];
      const { send, untilDone } = await boot({ concurrency: 1 }, { inner });
      for (const job of await some(3, () => send('a'))) await untilDone(job);
    });

    it('waits in place for a circuit that it meets inside its method', async () => {
      const inner = [CircuitBreaker({ name: 'endpoint', key: tenantOf, resetTimeout: 500 })];
      const { get, send, begun, untilDone } = await boot({ concurrency: 1 }, { inner });
      get(CircuitRegistry).get('endpoint', 'dead').forceOpen();
      const waiter = await send('dead');
      await untilDone(await send('healthy'));
      get(CircuitRegistry).get('endpoint', 'dead').reset();
      await untilDone(waiter);
      expect(begun).toEqual(['dead', 'healthy']);
    });
  });
}
