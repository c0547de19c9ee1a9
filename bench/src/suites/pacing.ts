// Four instances share a provider's allowance, with five times as many callers as it has room for.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import Bottleneck from 'bottleneck';
import { Redis } from 'ioredis';
import { Policies, ResilienceModule } from 'nestjs-breakwater';
import { RedisServer } from '../../../test/support/redis-server.js';
import { compare, inRounds, type Row } from '../compare.js';

const INSTANCES = 4;
const LIMIT = 100;
const WINDOW_MS = 1000;
const WINDOWS = 6;
const CALLERS = 5 * LIMIT;
/** How long a pause of this process may keep a call from its work. */
const LATEST_ARRIVAL_MS = 100;
const ROUNDS = 3;

type Work = () => Promise<void>;
type Opener = (url: string, work: Work) => Promise<{ call: Work; close(): Promise<unknown> }>;

const ours: Opener = async (url, work) => {
  const provider = { limit: LIMIT, window: WINDOW_MS, wait: '1m' };
  const root = ResilienceModule.forRoot({
    redis: url,
    prefix: 'bench',
    storeTimeout: '10s',
    rateLimits: { provider },
  });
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

async function redisCpuSeconds({ client }: RedisServer): Promise<number> {
  const times = (await client.info('cpu')).matchAll(/^used_cpu_(?:sys|user):([\d.]+)/gm);
  return [...times].reduce((sum, [, seconds]) => sum + Number(seconds), 0);
}

/** Microseconds of Redis's CPU for each call. */
async function measure(server: RedisServer, open: Opener): Promise<number> {
  await server.client.flushall();
  const arrivals: number[] = [];
  const work: Work = async () => {
    await sleep(Math.random() * 5);
    arrivals.push(performance.now());
  };
  const fleet: Awaited<ReturnType<Opener>>[] = [];
  while (fleet.length < INSTANCES) fleet.push(await open(server.url, work));
  const calls = WINDOWS * LIMIT;
  let begun = 0;
  const caller = async (_: unknown, index: number): Promise<void> => {
    while (begun++ < calls) await fleet[index % INSTANCES]?.call();
  };
  const cpuBefore = await redisCpuSeconds(server);
  await Promise.all(Array.from({ length: CALLERS }, caller));
  const cpuSeconds = (await redisCpuSeconds(server)) - cpuBefore;
  await sleep(100);
  for (const instance of fleet) await instance.close();

  assert.equal(arrivals.length, calls);
  // From each call to the one a whole limit later, a window must pass.
  const spans = arrivals.slice(LIMIT).map((at, index) => at - (arrivals[index] ?? 0));
  assert.ok(Math.min(...spans) >= WINDOW_MS - LATEST_ARRIVAL_MS, 'calls passed the limit');
  return (cpuSeconds * 1e6) / calls;
}

export default async function* (): AsyncIterable<Row> {
  const server = await RedisServer.start();
  try {
    const contenders = {
      ours: () => measure(server, ours),
      Bottleneck: () => measure(server, bottleneck),
    };
    yield compare(await inRounds(contenders, ROUNDS), {
      case: "Redis's CPU for a paced call",
      target: 2,
      unit: 'µs',
      better: 'lower',
    });
  } finally {
    await server.stop();
  }
}
