import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Injectable } from '@nestjs/common';
import { createCache } from 'cache-manager';
import DataLoader from 'dataloader';
import {
  Backpressure,
  CallSignal,
  CircuitBreaker,
  CircuitRegistry,
  currentSignal,
  QueueRegistry,
} from 'nestjs-breakwater';
import pg from 'pg';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { untilJob } from '../../support/durable-rig.js';
import { startFakePostgres } from '../../support/fake-postgres.js';
import { deferred, eventually, untilAborted } from '../../support/wait.js';

type Load = () => Promise<string>;

const SHARERS: Record<string, (load: Load) => Load> = {
  'a token refresh': (load) => {
    let refreshing: Promise<string>;
    return () => (refreshing ??= load());
  },
  'cache-manager': (load) => {
    const cache = createCache();
    return () => cache.wrap('rates', load);
  },
  DataLoader: (load) => {
    const loader = new DataLoader<string, string>(async () => [await load()]);
    return () => loader.load('rates');
  },
};

describe.each(Object.entries(SHARERS))('work that is shared through %s', (_name, share) => {
  async function boot(adapter?: (typeof ADAPTERS)[number]) {
    const answer = deferred<string>();
    const [signals, loads]: AbortSignal[][] = [[], []];
    @Controller()
    class Shop {
      private readonly rates = share(() => this.load());

      @CircuitBreaker() async load(@CallSignal() signal?: AbortSignal) {
        loads.push(signal);
        return Promise.race([answer.promise, untilAborted(signal)]);
      }
      @Get() async route() {
        signals.push(currentSignal());
        return { rates: await this.rates() };
      }
      @Backpressure({ name: 'jobs', respond: 'accepted', durable: false }) async job() {
        signals.push(currentSignal());
        return this.rates();
      }
    }
    const app = await bootApp({ adapter, controllers: [Shop], resilience: { deadline: '20s' } });
    const until = (check: () => unknown) => eventually(() => expect(check()).toBeTruthy());
    return { app, answer, signals, loads, until };
  }

  it.each(ADAPTERS)('serves the others when the first client leaves, on %s', async (adapter) => {
    const { app, answer, signals, loads, until } = await boot(adapter);
    const first = new AbortController();
    app.request('GET', '/', { signal: first.signal }).catch(() => 'left');
    await until(() => loads.length);
    const others = [1, 2, 3].map(async () => (await app.request('GET', '/')).body);
    await until(() => signals.length === 4);
    first.abort();
    await until(() => signals[0].aborted);
    answer.resolve('1.1');
    expect([await Promise.all(others), loads.length]).toEqual([Array(3).fill({ rates: '1.1' }), 1]);
  });

  it('completes the other jobs when the first is cancelled', async () => {
    const { app, answer, signals, loads, until } = await boot();
    const queue = app.get(QueueRegistry).get('jobs');
    const first = await queue.enqueue();
    await until(() => loads.length);
    const others = [await queue.enqueue(), await queue.enqueue()];
    await until(() => signals.length === 3);
    await queue.cancel(first.jobId);
    answer.resolve('1.1');
    for (const job of others) await untilJob(queue, job, { state: 'completed', result: '1.1' });
  });
});

it("jobs that wait for a dead dependency hold no more of pg's pool than concurrency", async () => {
  const port = await startFakePostgres(() => undefined);
  const pool = new pg.Pool({ host: '127.0.0.1', port, user: 'shop', max: 10 });
  @Injectable()
  class Invoices {
    @Backpressure({ name: 'jobs', respond: 'accepted', durable: false, concurrency: 4 })
    async send() {
      const client = await pool.connect();
      await this.mail().finally(() => client.release());
    }
    @CircuitBreaker({ name: 'mail' }) async mail() {}
  }
  const app = await bootApp({ providers: [Invoices] });
  const queue = app.get(QueueRegistry).get('jobs');
  const circuit = app.get(CircuitRegistry).get('mail');
  circuit.forceOpen();
  const jobs = await Promise.all(Array.from({ length: 30 }, () => queue.enqueue()));
  await eventually(() => expect(circuit.stats().shortCircuited).toBeGreaterThanOrEqual(4));
  (await pool.connect()).release();
  circuit.reset();
  for (const job of jobs) await untilJob(queue, job, { state: 'completed' });
  expect(pool.totalCount).toBe(5);
  await pool.end();
});
