// Ours and the peers, each behind its own public call, with no wrapper that it would be charged for.
import { once } from 'node:events';
import { NestFactory } from '@nestjs/core';
import { MemoryStore, type ClientRateLimitInfo, type Options } from 'express-rate-limit';
import { Redis } from 'ioredis';
import {
  RateLimiter,
  ResilienceModule,
  type RateLimitDecision,
  type ResilienceOptions,
} from 'nestjs-breakwater';
import { RateLimiterMemory, RateLimiterRedis } from 'rate-limiter-flexible';

// It is CommonJS, and can require Nest only once that has finished loading.
const { ThrottlerStorageRedisService } = await import('@nest-lab/throttler-storage-redis');

export interface Rule {
  limit: number;
  windowSeconds: number;
}

export interface Limiter<Answer = unknown> {
  /** It may reject to refuse. */
  call(key: string): Answer | Promise<Answer>;
  isAllowed(answer: Answer): boolean;
  close(): unknown;
}

export type Opener = (rule: Rule) => Limiter | Promise<Limiter>;

function ours(module: ResilienceOptions = {}): Opener {
  return async ({ limit, windowSeconds }): Promise<Limiter<RateLimitDecision>> => {
    // A Redis that is slow to answer must not turn its decisions into local ones.
    const rule = { limit, window: windowSeconds * 1000, onStoreError: 'deny' } as const;
    const root = ResilienceModule.forRoot({ ...module, rateLimits: { rule } });
    const app = await NestFactory.createApplicationContext(root, { logger: false });
    const limiter = app.get(RateLimiter);
    return {
      call: (key) => limiter.consume('rule', key),
      isAllowed: ({ allowed }) => allowed,
      close: () => app.close(),
    };
  };
}

export const IN_MEMORY: Record<string, Opener> = {
  ours: ours(),

  'express-rate-limit'({ limit, windowSeconds }): Limiter<ClientRateLimitInfo> {
    const store = new MemoryStore();
    store.init({ windowMs: windowSeconds * 1000 } as Options);
    return {
      call: (key) => store.increment(key),
      isAllowed: ({ totalHits }) => totalHits <= limit,
      close: () => store.shutdown(),
    };
  },

  'rate-limiter-flexible'({ limit, windowSeconds }) {
    const options = { points: limit, duration: windowSeconds, keyPrefix: '' };
    const limiter = new RateLimiterMemory(options);
    return {
      call: (key) => limiter.consume(key),
      isAllowed: () => true,
      // Its timers would otherwise keep every key alive into the next contender's round.
      async close() {
        for (const { key } of limiter.dump().storage) await limiter.delete(key);
      },
    };
  },
};

async function connect(url: string): Promise<Redis> {
  const client = new Redis(url);
  await once(client, 'ready');
  return client;
}

export const onRedis = (url: string): Record<string, Opener> => ({
  ours: ours({ redis: url, prefix: 'b', storeTimeout: '10s' }),

  async 'rate-limiter-flexible'({ limit, windowSeconds }) {
    const storeClient = await connect(url);
    const options = { storeClient, keyPrefix: 'rule', points: limit, duration: windowSeconds };
    const limiter = new RateLimiterRedis(options);
    return {
      call: (key) => limiter.consume(key),
      isAllowed: () => true,
      close: () => storeClient.disconnect(),
    };
  },

  async '@nestjs/throttler'({ limit, windowSeconds }): Promise<Limiter<{ isBlocked: boolean }>> {
    const client = await connect(url);
    const store = new ThrottlerStorageRedisService(client);
    const windowMs = windowSeconds * 1000;
    return {
      call: (key) => store.increment(key, windowMs, limit, windowMs, 'rule'),
      isAllowed: ({ isBlocked }) => !isBlocked,
      close: () => client.disconnect(),
    };
  },
});
