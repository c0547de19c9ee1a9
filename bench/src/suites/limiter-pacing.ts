// Four instances share a provider's allowance, with five times as many callers as it has room for.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import Bottleneck from 'bottleneck';
import { Redis } from 'ioredis';
import { Policies, ResilienceModule, type RateLimitAlgorithm } from 'nestjs-breakwater';
import { RedisServer } from '../../../test/support/redis-server.js';
import { compare, type Row } from '../compare.js';
import { measureLoad, moduleFor } from '../limiter/redis-load.js';

const INSTANCES = 4;
const LIMIT = 100;
const WINDOW_MS = 1000;
const WINDOWS = 7;
const CALLERS = 5 * LIMIT;
const MOST_JITTER_MS = 5;
const ROUNDS = 2;
const ALGORITHMS: RateLimitAlgorithm[] = ['sliding-window', 'leaky-bucket'];

type Work = () => Promise<void>;
type Opener = (url: string, work: Work) => Promise<{ call: Work; close(): Promise<unknown> }>;

const ours =
  (algorithm: RateLimitAlgorithm): Opener =>
  async (url, work) => {
    const provider = { algorithm, limit: LIMIT, window: WINDOW_MS, wait: '1m' };
    const root = ResilienceModule.forRoot({ ...moduleFor(url), rateLimits: { provider } });
    const app = await NestFactory.createApplicationContext(root, { logger: false });
    const call = app.get(Policies).wrap({ rateLimit: 'provider' }, work);
    return { call, close: () => app.close() };
  };

/** Spaced by `minTime`, with the margin that ours leaves: its reservoir lets two bursts meet. */
const bottleneck: Opener = async (url, work) => {
  const connection = new Bottleneck.IORedisConnection({ client: new Redis(url) });
  const minTime = (1.014 * WINDOW_MS) / LIMIT;
  const limiter = new Bottleneck({ id: 'provider', datastore: 'ioredis', connection, minTime });
  await limiter.ready();
  return {
    call: () => limiter.schedule(work),
    close: async () => {
      await limiter.disconnect();
      await connection.disconnect(true);
    },
  };
};

async function measure(server: RedisServer, open: Opener) {
  await server.client.flushall();
  const arrivals: number[] = [];
  const work: Work = async () => {
    await sleep(Math.random() * MOST_JITTER_MS);
    arrivals.push(performance.now());
  };
  const fleet: Awaited<ReturnType<Opener>>[] = [];
  while (fleet.length < INSTANCES) fleet.push(await open(server.url, work));
  const calls = WINDOWS * LIMIT;
  let begun = 0;
  const caller = async (_: unknown, index: number): Promise<void> => {
    while (begun++ < calls) await fleet[index % INSTANCES]?.call();
  };
  const { redisCpuMicroseconds } = await measureLoad(server, calls, async () => {
    await Promise.all(Array.from({ length: CALLERS }, caller));
  });
  await sleep(100);
  for (const instance of fleet) await instance.close();

  assert.equal(arrivals.length, calls);
  // From each call to the one a whole limit later: under a window, the provider would refuse it.
  const spans = arrivals.slice(LIMIT).map((at, index) => at - (arrivals[index] ?? 0));
  const steady = spans.slice(LIMIT);
  return {
    over: spans.filter((span) => span < WINDOW_MS).length,
    share: (100 * WINDOW_MS * steady.length) / steady.reduce((a, b) => a + b),
    redisCpuMicroseconds,
  };
}

export default async function* (): AsyncIterable<Row> {
  const server = await RedisServer.start();
  const openers = new Map([['Bottleneck', bottleneck]]);
  for (const algorithm of ALGORITHMS) openers.set(algorithm, ours(algorithm));
  const shares: Record<string, number[]> = { 'the bound': Array<number>(ROUNDS).fill(98) };
  const redisCpu: Record<string, number[]> = {};
  try {
    for (let round = 0; round < ROUNDS; round++) {
      for (const [name, open] of openers) {
        const { over, share, redisCpuMicroseconds } = await measure(server, open);
        console.error(`${name}: ${share.toFixed(1)}% used, ${over} calls over the limit`);
        // A run that passed the limit has no share to its credit.
        (shares[name] ??= []).push(over > 0 ? 0 : share);
        (redisCpu[name] ??= []).push(redisCpuMicroseconds);
      }
    }
  } finally {
    await server.stop();
  }
  for (const ours of ALGORITHMS) {
    const name = `Pacing across ${INSTANCES} instances, ${ours}`;
    yield compare(shares, {
      case: `${name}: allowance used, never passing it`,
      ...{ ours, peers: ['the bound'], target: 1, unit: '%', better: 'higher' },
    });
    yield compare(redisCpu, {
      case: `${name}: Redis CPU a call`,
      ...{ ours, peers: ['Bottleneck'], target: 3, unit: 'µs', better: 'lower' },
    });
  }
}
