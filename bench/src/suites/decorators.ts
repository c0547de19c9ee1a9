// What a provider's caller pays, against the peer doing the same work by hand.
import assert from 'node:assert/strict';
import { Injectable, applyDecorators } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  Backpressure,
  CircuitBreaker,
  RateLimit,
  ResilienceModule,
  type RateLimitOptions,
} from 'nestjs-breakwater';
import Opossum from 'opossum';
import pLimit from 'p-limit';
import { RateLimiterMemory, RateLimiterQueue } from 'rate-limiter-flexible';
import { compare, inRounds, type Row } from '../compare.js';
import { keysOf } from '../limiter/contender.js';
import { cpuNanoseconds, warmUp } from '../limiter/measure.js';

type Call = (key: string) => Promise<string>;

const CALLS = 200_000;
const LIMIT = 1_000_000_000;
const RULE: RateLimitOptions = { limit: LIMIT, window: '10m', key: (key: string) => key };
const work: Call = async (key) => key;
const closers: (() => unknown)[] = [];

async function ours(...decorators: MethodDecorator[]): Promise<Call> {
  @Injectable()
  class Service {
    @applyDecorators(...decorators)
    async run(key: string): Promise<string> {
      return key;
    }
  }
  const module = { module: class {}, imports: [ResilienceModule.forRoot()], providers: [Service] };
  const app = await NestFactory.createApplicationContext(module, { logger: false });
  closers.push(() => app.close());
  const service = app.get(Service);
  return (key) => service.run(key);
}

function limiter(): RateLimiterMemory {
  const made = new RateLimiterMemory({ points: LIMIT, duration: 600, keyPrefix: '' });
  closers.push(() => Promise.all(made.dump().storage.map(({ key }) => made.delete(key))));
  return made;
}

function limitedByHand(next: Call, limiters = [limiter()]): Call {
  return async (key) => {
    for (const one of limiters) await one.consume(key);
    return await next(key);
  };
}

function refundedByHand(cost = 1): Call {
  const one = limiter();
  return async (key) => {
    await one.consume(key, cost);
    const result = await work(key);
    await one.reward(key);
    return result;
  };
}

function pacedByHand(): Call {
  const queue = new RateLimiterQueue(limiter());
  return async (key) => {
    await queue.removeTokens(1, key);
    return await work(key);
  };
}

function stackedByHand(): Call {
  const options = { timeout: 10_000, rollingPercentilesEnabled: false, enableSnapshots: false };
  const breaker = new Opossum(work, options);
  closers.push(() => breaker.shutdown());
  const queue = pLimit(8);
  return limitedByHand((key) => queue(() => breaker.fire(key)));
}

const CASES: [title: string, ours: () => MethodDecorator[], peer: () => Call, keys?: number][] = [
  ['100,000 keys', () => [RateLimit(RULE)], () => limitedByHand(work), 100_000],
  ['1,000 keys', () => [RateLimit(RULE)], () => limitedByHand(work)],
  [
    'functions for limit, cost and skip',
    () => [RateLimit({ ...RULE, limit: () => LIMIT, cost: () => 1, skip: () => false })],
    () => limitedByHand(work),
  ],
  [
    "count: 'failures' with a block",
    () => [RateLimit({ ...RULE, count: 'failures', block: '1m' })],
    refundedByHand,
  ],
  ['with wait', () => [RateLimit({ ...RULE, wait: '1s' })], pacedByHand],
  [
    'actualCost in a calendar month',
    () => [RateLimit({ ...RULE, window: { calendar: 'month' }, cost: 2, actualCost: () => 1 })],
    () => refundedByHand(2),
  ],
  [
    '3 rules',
    () => [RateLimit(RULE, RULE, RULE)],
    () => limitedByHand(work, Array.from({ length: 3 }, limiter)),
  ],
  [
    '30 rules',
    () => [RateLimit(...Array<RateLimitOptions>(30).fill(RULE))],
    () => limitedByHand(work, Array.from({ length: 30 }, limiter)),
  ],
  [
    'with @Backpressure and @CircuitBreaker, against p-limit and opossum too',
    () => [RateLimit(RULE), Backpressure(), CircuitBreaker()],
    stackedByHand,
  ],
];

function measure(call: Call, keys: string[], calls: number): () => Promise<number> {
  let next = 0;
  const caller = async (until: number): Promise<void> => {
    while (next < until) {
      const key = keys[next++ % keys.length] ?? '';
      assert.ok((await call(key)) === key);
    }
  };
  const callAll = (count: number) => {
    const until = next + count;
    return Promise.all(Array.from({ length: 100 }, () => caller(until)));
  };
  return async () => {
    await warmUp(() => callAll(calls / 10));
    return (await cpuNanoseconds(() => callAll(calls))) / calls;
  };
}

export default async function* (): AsyncIterable<Row> {
  for (const [title, decorators, peer, keyCount = 1000] of CASES) {
    const keys = keysOf('ids', keyCount);
    const calls = title === '30 rules' ? CALLS / 10 : CALLS;
    const samples = await inRounds(
      {
        ours: measure(await ours(...decorators()), keys, calls),
        'rate-limiter-flexible': measure(peer(), keys, calls),
      },
      3,
    );
    for (const close of closers.splice(0)) await close();
    yield compare(samples, {
      case: `@RateLimit on a provider, ${title}`,
      // The targets of a memory decision.
      target: keyCount > 1000 ? 2 : 1,
      unit: 'ns',
      better: 'lower',
      peers: ['rate-limiter-flexible'],
    });
  }
}
