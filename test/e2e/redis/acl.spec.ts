import { readFileSync } from 'node:fs';
import { expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import {
  Backpressure,
  CircuitBreaker,
  CircuitRegistry,
  QueueRegistry,
  RateLimit,
  RateLimiter,
  ResilienceControl,
  ResilienceEvents,
} from 'nestjs-breakwater';
import { ResilienceDashboardModule } from 'nestjs-breakwater/dashboard';
import { bootApp } from '../../support/app.js';
import { RedisCluster } from '../../support/redis-cluster.js';
import { RedisSentinel } from '../../support/redis-sentinel.js';
import { eventually, sleep } from '../../support/wait.js';

const MANUAL = readFileSync(new URL('../../../docs/redis.md', import.meta.url), 'utf8');
const ACL = /^ACL (SETUSER .*)$/m.exec(MANUAL)[1].split(' ');
const ALGORITHMS = [
  'sliding-window',
  'sliding-log',
  'fixed-window',
  'token-bucket',
  'leaky-bucket',
];

@Injectable()
class Work {
  @Backpressure({ name: 'jobs', durable: true, fairBy: String, idempotencyKey: String })
  async job(number: number) {
    if (number < 0) throw new Error('Negative');
    return 2 * number;
  }

  @RateLimit({ name: 'paced', limit: 2, window: '200ms', wait: '10s' })
  @Backpressure({ name: 'slots', shared: true, concurrency: 1 })
  @CircuitBreaker({ name: 'provider', shared: true, consecutiveFailures: 1, resetTimeout: 100 })
  async call(fails = false) {
    await sleep(5);
    if (fails) throw new Error('Down');
  }
}

async function useEveryFeature(redis: string) {
  const rateLimits = Object.fromEntries(
    ALGORITHMS.map((algorithm) => [algorithm, { algorithm, limit: 5, window: '1h' }]),
  );
  const boot = () =>
    bootApp({
      providers: [Work],
      imports: [ResilienceDashboardModule.forRoot({ public: true })],
      resilience: { redis, prefix: 'shop', storeTimeout: '5s', rateLimits } as never,
    });
  const apps = [await boot(), await boot()];
  const [app, other] = apps;
  const failures = [];
  for (const { get } of apps)
    get(ResilienceEvents)
      .ofType('failure')
      .subscribe((event) => failures.push(event));

  const limiter = app.get(RateLimiter);
  for (const policy of ALGORITHMS) {
    await limiter.consume(policy, 'a');
    await limiter.refund(policy, 'a', 1);
    await limiter.block(policy, 'a', '1m');
    expect((await other.get(RateLimiter).peek(policy, 'a')).allowed).toBe(false);
    await limiter.unblock(policy, 'a');
    await limiter.reset(policy, 'a');
  }
  await (await limiter.reserve('token-bucket', 'a', 2)).settle(1);

  await Promise.all([...apps, ...apps].map(({ get }) => get(Work).call()));
  await expect(app.get(Work).call(true)).rejects.toThrow('Down');
  await eventually(() =>
    expect(other.get(CircuitRegistry).get('provider').state).toBe('half-open'),
  );
  await other.get(Work).call();

  expect(await app.get(Work).job(4)).toBe(8);
  await expect(app.get(Work).job(-1)).rejects.toThrow('Negative');
  const jobs = app.get(QueueRegistry).get('jobs');
  await jobs.retry((await jobs.failed({ limit: 1 }))[0].id);
  await jobs.stats();

  const control = app.get(ResilienceControl);
  await control.revert((await control.override({ queues: { jobs: { maxDepth: 5 } } })).id);
  await control.pause('jobs');
  await control.resume('jobs');
  await control.topRefused('sliding-log');
  expect(await other.get(ResilienceControl).history()).toHaveLength(4);
  for (const { close } of apps) await close();
  expect(failures).toEqual([]);
}

it.each([
  // Before Redis 7, a new user starts with all channels.
  [
    "a master with a replica, on database 2, with Redis 6's channels",
    () => RedisSentinel.start(['--acl-pubsub-default', 'allchannels']),
    '/2',
  ],
  ['a Cluster', () => RedisCluster.start(), ''],
])(
  "the manual's ACL covers every feature on %s",
  async (_name, start, database) => {
    const redis: any = await start();
    try {
      const servers = [...(redis.masters ?? [redis.master]), redis.replica];
      for (const { client } of servers) await client.call('ACL', ...ACL);
      await useEveryFeature(`redis://shop:secret@127.0.0.1:${servers[0].port}${database}`);
      for (const { client } of servers) expect(await client.call('ACL', 'LOG')).toEqual([]);
    } finally {
      await redis.stop();
    }
  },
  90_000,
);
