import { ConflictException, Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  Backpressure,
  CircuitRegistry,
  QueueRegistry,
  RateLimit,
  RateLimiter,
  ResilienceModule,
} from 'nestjs-breakwater';

export const ALGORITHMS = [
  'sliding-window',
  'sliding-log',
  'fixed-window',
  'token-bucket',
  'leaky-bucket',
] as const;

/** A call's arguments that JSON cannot hold. */
export const RICH_ARGUMENTS = [
  new Date('2001-02-03T04:05:06.007Z'),
  2n ** 70n,
  undefined,
  { tags: new Set(['a']), sizes: new Map([['s', 1]]), bytes: Buffer.from('hi'), none: undefined },
];

/** The app whose data is stored. Its names and windows are in the keys, so they must not change. */
export async function openShop(redis: string, { worker }: { worker: boolean }) {
  const runs = { plain: [], ranked: [], fair: [] };
  const queue = { durable: true, respond: 'accepted', concurrency: 1, worker } as const;

  @Injectable()
  class Shop {
    @RateLimit({ limit: 1, window: '10h' })
    async unnamed() {}

    @RateLimit({
      name: 'logins',
      limit: 2,
      window: '10h',
      block: '20h',
      count: 'failures',
      key: 'global',
    })
    async failToLogIn() {
      throw new Error('Wrong password');
    }

    @Backpressure({ ...queue, name: 'plain', maxWait: '2h' })
    async plain(...args: unknown[]): Promise<any> {
      runs.plain.push(args);
      if (args[0] !== 'conflict') return args;
      throw Object.assign(new ConflictException('Sold out'), { stack: 'ConflictException' });
    }

    @Backpressure({
      ...queue,
      name: 'ranked',
      maxDepth: 3,
      overflow: 'drop-oldest',
      priority: (priority) => priority,
    })
    async ranked(priority: string): Promise<any> {
      runs.ranked.push(priority);
    }

    @Backpressure({ ...queue, name: 'fair', maxDepth: 2, overflow: 'defer', fairBy: (id) => id })
    async fair(tenant: string): Promise<any> {
      runs.fair.push(tenant);
    }
  }

  const rule = { limit: 10, window: '10h', block: '20h' };
  const circuit = { shared: true, consecutiveFailures: 1, resetTimeout: '2h' };
  const resilience = ResilienceModule.forRoot({
    redis,
    prefix: 'shop',
    storeTimeout: '5s',
    rateLimits: Object.fromEntries(ALGORITHMS.map((name) => [name, { ...rule, algorithm: name }])),
    circuits: {
      tripped: circuit,
      forced: circuit,
      mended: circuit,
      hosts: { ...circuit, key: (host: string) => host },
    },
  });

  @Module({ imports: [resilience], providers: [Shop] })
  class App {}

  const app = await NestFactory.createApplicationContext(App, {
    logger: false,
    abortOnError: false,
  });
  return {
    runs,
    service: app.get(Shop),
    limiter: app.get(RateLimiter),
    circuits: app.get(CircuitRegistry),
    queues: app.get(QueueRegistry),
    close: () => app.close(),
  };
}

export type OpenShop = Awaited<ReturnType<typeof openShop>>;
