import {
  ipKeyGenerator,
  MemoryStore,
  type ClientRateLimitInfo,
  type Options,
} from 'express-rate-limit';
import { RateLimiterMemory } from 'rate-limiter-flexible';
import type { Contender, Opener, Rule } from './contender.js';

// It is CommonJS, and can require Nest only once that has finished loading.
const { ThrottlerStorageService } = await import('@nestjs/common').then(
  () => import('@nestjs/throttler'),
);

export const RLF = 'rate-limiter-flexible';

const expressRateLimit = ({ limit, windowSeconds }: Rule): Contender<ClientRateLimitInfo> => {
  const store = new MemoryStore();
  store.init({ windowMs: windowSeconds * 1000 } as Options);
  return {
    call: (key) => store.increment(key),
    isAllowed: ({ totalHits }) => totalHits <= limit,
    close: () => store.shutdown(),
  };
};

/** The peers that can give an IPv6 network one quota, as ours does. */
export const NETWORK_PEERS = {
  'express-rate-limit': (rule) => {
    const plain = expressRateLimit(rule);
    return { ...plain, call: (address) => plain.call(ipKeyGenerator(address, 64)) };
  },
} satisfies Record<string, Opener>;

export const MEMORY_PEERS = {
  'express-rate-limit': expressRateLimit,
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
