import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import {
  Backpressure,
  CircuitBreaker,
  CircuitRegistry,
  QueueRegistry,
  RateLimit,
  RateLimiter,
  type BackpressureOptions,
  type ResilienceOptions,
} from 'nestjs-breakwater';
import { bootApp } from './app.js';
import { untilJob } from './durable-rig.js';
import { eventually } from './wait.js';

const tenantOf = (task) => task.tenant;
const some = <T>(count: number, make: (n: number) => Promise<T>) =>
  Promise.all(Array.from({ length: count }, (_, n) => make(n)));

/** A job waits in storage before its method has begun and between attempts, and else in its slot. */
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

    it('spends an attempt on a far permit inside its method, and holds up nobody', async () => {
      const inner = [RateLimit(daily)];
      const { get, send, queue, untilDone, untilStats } = await boot({ attempts: 2 }, { inner });
      await get(RateLimiter).consume('quota', 'spent', 100);
      const [first] = await some(20, () => send('spent'));
      await untilDone(await send('healthy'));
      await untilStats({ running: 0, delayed: 20 });
      const view = await queue.job(first.jobId);
      expect(view).toMatchObject({ state: 'waiting', attempts: 1 });
      expect(view.nextRunAt).toBeGreaterThan(Date.now() + 3_600_000);
    });

    it.each([1, 3])('keeps its slot until a near permit, with %i attempts', async (attempts) => {
      const steps = [];
      const inner = [RateLimit({ ...daily, limit: 1, window: 1500 })];
      const app = await boot({ concurrency: 1, attempts }, { inner }, ({ tenant }) =>
        steps.push(tenant),
      );
      await app.get(RateLimiter).consume('quota', 'spent');
      for (const job of [await app.send('spent'), await app.send('next')]) await app.untilDone(job);
      expect([app.begun, steps]).toEqual([
        ['spent', 'next'],
        ['spent', 'next'],
      ]);
    });

    it('spends its attempts on a circuit inside its method, and waits in its slot on the last', async () => {
      const inner = [CircuitBreaker({ name: 'endpoint', resetTimeout: 500 })];
      const app = await boot({ attempts: 2, backoff: 1 }, { inner });
      app.get(CircuitRegistry).get('endpoint').forceOpen();
      const job = await app.send('a');
      await untilJob(app.queue, job, { state: 'running', attempts: 2 });
      await eventually(() => expect(app.begun).toHaveLength(2));
      app.get(CircuitRegistry).get('endpoint').reset();
      await untilJob(app.queue, job, { state: 'completed', attempts: 2 });
      expect(app.begun).toHaveLength(2);
    });

    it('lets no more than concurrency begin through an outage', async () => {
      const inner = [CircuitBreaker({ name: 'endpoint' })];
      const { get, send, begun, untilDone, untilStats } = await boot({}, { inner });
      const circuit = get(CircuitRegistry).get('endpoint');
      circuit.forceOpen();
      const jobs = await some(30, () => send('a'));
      await eventually(() => expect(circuit.stats().shortCircuited).toBe(2));
      await untilStats({ running: 2, depth: 28 });
      circuit.reset();
      for (const job of jobs) await untilDone(job);
      expect([begun.length, circuit.stats().shortCircuited]).toEqual([30, 2]);
    });

    it.each([
      ['a circuit', () => CircuitBreaker({ name: 'endpoint' })],
      ['a rate limit', () => RateLimit(daily)],
    ])('waits no longer for %s once it is cancelled', async (name, policy) => {
      const steps = [];
      const app = await boot({}, { inner: [policy()] }, () => steps.push('ran'));
      if (name === 'a circuit') app.get(CircuitRegistry).get('endpoint').forceOpen();
      else await app.get(RateLimiter).consume('quota', 'a', 100);
      const { jobId } = await app.send('a');
      await eventually(() => expect(app.begun).toEqual(['a']));
      await app.queue.cancel(jobId);
      await app.untilStats({ running: 0, cancelled: 1 });
      expect(steps).toEqual([]);
    });

    it("keeps its key's order through its attempts", async () => {
      const applied = [];
      let hasThrown = false;
      const work = ({ n }) => {
        if (n === 1 && !hasThrown && (hasThrown = true)) throw new Error('once');
        applied.push(n);
      };
      const options = { key: tenantOf, concurrency: 1, attempts: 3, backoff: 100 };
      const { send, untilDone, untilStats } = await boot(options, {}, work);
      const jobs = [
        await send('a', { n: 1 }),
        await send('a', { n: 2 }),
        await send('a', { n: 3 }),
      ];
      for (const job of jobs) await untilDone(job);
      expect(applied).toEqual([1, 2, 3]);
      await untilStats({ running: 0, depth: 0, keys: 0 });
    });

    it("passes its key's turn on when it is cancelled between attempts", async () => {
      const work = ({ fails }) => fails && Promise.reject(new Error('down'));
      const options = { key: tenantOf, concurrency: 1, attempts: 2, backoff: '1h' };
      const { send, queue, begun, untilDone, untilStats } = await boot(options, {}, work);
      const [first, second] = [await send('a', { fails: true }), await send('a')];
      await untilDone(await send('b'));
      await untilStats({ running: 0, delayed: 1, depth: 2 });
      expect(begun).toEqual(['a', 'b']);
      await queue.cancel(first.jobId);
      await untilDone(second);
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
      await app.untilStats({ running: 1, depth: 0, failed: 0 });
      app.get(CircuitRegistry).get('other', 'a').reset();
      await untilJob(app.queue, job, { state: 'completed', result: 'sent', attempts: 1 });
    });

    it("keeps its slot while it has another queue's, which the next job would wait for", async () => {
      const paced = RateLimit({ name: 'paced', limit: 1, window: 1200, wait: '5s', key: 'global' });
      const inner = [paced, Backpressure({ concurrency: 1 })];
      const { send, untilDone } = await boot({ concurrency: 1 }, { inner });
      for (const job of await some(3, () => send('a'))) await untilDone(job);
    });
  });
}
