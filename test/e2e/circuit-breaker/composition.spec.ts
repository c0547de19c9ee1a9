import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import axios from 'axios';
import {
  Backpressure,
  CircuitBreaker,
  CircuitRegistry,
  QueueRegistry,
  RateLimit,
  Retry,
} from 'nestjs-breakwater';
import { bootApp } from '../../support/app.js';
import { boom, fine, outcomeOf } from '../../support/breaker-rig.js';
import { RedisServer } from '../../support/redis-server.js';
import { startUpstream } from '../../support/upstream.js';
import { deferred, eventually, sleep } from '../../support/wait.js';

const fallback = (...args) => `instead of ${args.at(-1).code ?? args.at(-1).message}`;

async function bootStack({ circuit = {}, queue = {}, limit = 1000 } = {}) {
  @Injectable()
  class Stack {
    @CircuitBreaker({ name: 'dep', fallback, ...circuit })
    @RateLimit({ limit, window: '1m' })
    @Retry({ backoff: 1 })
    @Backpressure({ name: 'work', concurrency: 1, maxDepth: 1, ...queue })
    async run(work: () => Promise<unknown>) {
      return work();
    }
  }
  const app = await bootApp({ providers: [Stack] });
  return {
    run: (work: () => Promise<unknown>) => outcomeOf(app.get(Stack).run(work)),
    circuit: app.get(CircuitRegistry).get('dep'),
    queue: app.get(QueueRegistry).get('work'),
  };
}

it('charges the rate limit once, retries inside the queue, and falls back last', async () => {
  const { run, circuit, queue } = await bootStack({ limit: 2 });
  expect(await run(boom)).toBe('instead of boom');
  expect(await run(fine)).toBe('fine');
  expect(await run(fine)).toBe('rate_limited');
  expect(circuit.stats()).toMatchObject({ failures: 3, successes: 1, fallbacks: 1 });
  expect(await queue.stats()).toMatchObject({ failed: 1, completed: 1 });
});

it("gives a queue's refusal no fallback, and refuses an open circuit before the queue", async () => {
  const { run, circuit, queue } = await bootStack();
  const work = deferred();
  const admitted = [run(() => work.promise), run(fine)];
  expect(await run(fine)).toBe('queue_full');
  circuit.forceOpen();
  expect(await run(fine)).toBe('instead of circuit_open');
  expect(await queue.stats()).toMatchObject({ refused: 1 });
  work.resolve();
  expect(await Promise.all(admitted)).toEqual([undefined, 'instead of circuit_open']);
  expect(circuit.stats()).toMatchObject({ failures: 0, shortCircuited: 2 });
});

it('keeps the slot of timed-out work, and does not time the wait in the queue', async () => {
  const { run, circuit, queue } = await bootStack({ circuit: { timeout: 30 } });
  const work = deferred();
  expect(await run(() => work.promise)).toBe('instead of timeout');
  const next = run(fine);
  await sleep(100);
  expect(await queue.stats()).toMatchObject({ running: 1, depth: 1 });
  work.resolve();
  expect(await next).toBe('fine');
  expect(circuit.stats()).toMatchObject({ timeouts: 1, successes: 1 });
});

it("counts a queue's run timeout as a failure, and does not retry it", async () => {
  const { run, circuit } = await bootStack({ queue: { timeout: 30 } });
  const work = deferred();
  expect(await run(() => work.promise)).toBe('instead of timeout');
  work.reject(new Error('late'));
  await sleep(30);
  expect(circuit.stats()).toMatchObject({ failures: 1, ignored: 0, successes: 0 });
});

it('adds at most 20% to the calls of a dead upstream', async () => {
  const upstream = await startUpstream(503);
  @Injectable()
  class Client {
    @Retry({ backoff: 1, budget: { minRetries: 3 } })
    async get() {
      await axios.get(upstream.url, { proxy: false });
    }
  }
  const client = (await bootApp({ providers: [Client] })).get(Client);
  for (let i = 0; i < 200; i++) await expect(client.get()).rejects.toMatchObject({ status: 503 });
  expect(upstream.calls).toBeGreaterThan(230);
  expect(upstream.calls).toBeLessThanOrEqual(240);

  upstream.behaviour = (response) => response.writeHead(429, { 'Retry-After': '60' }).end();
  upstream.calls = 0;
  for (let i = 0; i < 20; i++) await expect(client.get()).rejects.toMatchObject({ status: 429 });
  expect(upstream.calls).toBe(20);
});

describe('with a durable queue', () => {
  let redis: RedisServer;
  beforeAll(async () => void (redis = await RedisServer.start()));
  afterAll(() => redis.stop());

  class Outage extends Error {}

  async function bootInstance(prefix: string, worker: boolean) {
    @Injectable()
    class Reports {
      @Backpressure({ name: 'reports', durable: true, worker })
      @CircuitBreaker({ name: 'dep', fallback, isFailure: (error) => error instanceof Outage })
      async render(answer: string) {
        if (answer === 'outage') throw new Outage(answer);
        if (answer === 'mistake') throw new Error(answer);
        return answer;
      }
    }
    const app = await bootApp({ providers: [Reports], resilience: { redis: redis.url, prefix } });
    return {
      render: (answer: string) => outcomeOf(app.get(Reports).render(answer)),
      circuit: app.get(CircuitRegistry).get('dep'),
      queue: app.get(QueueRegistry).get('reports'),
    };
  }

  it("falls back in the caller, by the worker's verdict", async () => {
    const prefix = randomUUID();
    const [producer, worker] = [
      await bootInstance(prefix, false),
      await bootInstance(prefix, true),
    ];
    expect(await producer.render('outage')).toBe('instead of outage');
    expect(await producer.render('mistake')).toBe('mistake');
    worker.circuit.forceOpen();
    expect(await producer.render('fine')).toBe('instead of circuit_open');
    expect([producer, worker].map(({ circuit }) => circuit.stats().fallbacks)).toEqual([2, 0]);
  });

  it('never passes a fallback off as the result of an accepted job', async () => {
    const { queue, circuit } = await bootInstance(randomUUID(), true);
    const { jobId } = await queue.enqueue('outage');
    await eventually(async () => expect(await queue.job(jobId)).toMatchObject({ state: 'failed' }));
    expect(circuit.stats()).toMatchObject({ failures: 1, fallbacks: 0 });
  });
});
