import { MemoryStore, type ClientRateLimitInfo, type Options } from 'express-rate-limit';
import { RateLimiterMemory } from 'rate-limiter-flexible';
import type { Contender, Opener } from './contender.js';

// It is CommonJS, and can require Nest only once that has finished loading.
const { ThrottlerStorageService } = await import('@nestjs/common').then(
  () => import('@nestjs/throttler'),
);

export const RLF = 'rate-limiter-flexible';

export const MEMORY_PEERS = {
  'express-rate-limit': ({ limit, windowSeconds }): Contender<ClientRateLimitInfo> => {
    const store = new MemoryStore();
    store.init({ windowMs: windowSeconds * 1000 } as Options);
    return {
      call: (key) => store.increment(key),
      isAllowed: ({ totalHits }) => totalHits <= limit,
      close: () => store.shutdown(),
    };
  },
  [RLF]: ({ limit, windowSeconds }) => {
    const limiter = new RateLimiterMemory({
      points: limit,
      duration: windowSeconds,
      keyPrefix: '',
    });
    return {
      call: (key) => limiter.consume(key),
      isAllowed: () => true,
      // Its timers would otherwise keep every key alive into the next contender's round.
      close: async () => {
        for (const { key } of limiter.dump().storage) await limiter.delete(key);
      },
    };
  },
  throttler: ({ limit, windowSeconds }): Contender<{ isBlocked: boolean }> => {
    const store = new ThrottlerStorageService();
    const windowMs = windowSeconds * 1000;
    return {
      call: (key) => store.increment(key, windowMs, limit, windowMs, 'default'),
      isAllowed: ({ isBlocked }) => !isBlocked,
      close: () => store.onApplicationShutdown(),
    };
  },
} satisfies Record<string, Opener>;
