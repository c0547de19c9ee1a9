import { once } from 'node:events';
import { Redis } from 'ioredis';
import { RateLimiterRedis } from 'rate-limiter-flexible';
import type { Contender, Opener } from './contender.js';
import { ruleNames } from './ours.js';

// It is CommonJS, and can require Nest only once that has finished loading.
const { ThrottlerStorageRedisService } = await import('@nest-lab/throttler-storage-redis');

async function connect(url: string): Promise<Redis> {
  const client = new Redis(url);
  await once(client, 'ready');
  return client;
}

function askEach<Answer>(asks: ((key: string) => Promise<Answer>)[]) {
  const [only] = asks;
  if (only && asks.length === 1) return only;
  return (key: string) => Promise.all(asks.map((ask) => ask(key)));
}

export function rlfOnRedis(url: string, rules = 1, remembersRefusals = false): Opener {
  return async ({ limit, windowSeconds }) => {
    const storeClient = await connect(url);
    const asks = ruleNames(rules).map((keyPrefix) => {
      const limiter = new RateLimiterRedis({
        storeClient,
        keyPrefix,
        points: limit,
        duration: windowSeconds,
        ...(remembersRefusals && { inMemoryBlockOnConsumed: limit }),
      });
      return (key: string) => limiter.consume(key);
    });
    return { call: askEach(asks), isAllowed: () => true, close: () => storeClient.disconnect() };
  };
}

export function throttlerOnRedis(url: string, rules = 1): Opener {
  return async ({
    limit,
    windowSeconds,
  }): Promise<Contender<{ isBlocked: boolean }[] | { isBlocked: boolean }>> => {
    const client = await connect(url);
    const store = new ThrottlerStorageRedisService(client);
    const windowMs = windowSeconds * 1000;
    const asks = ruleNames(rules).map(
      (name) => (key: string) => store.increment(key, windowMs, limit, windowMs, name),
    );
    return {
      call: askEach(asks),
      isAllowed: (answer) => ![answer].flat().some(({ isBlocked }) => isBlocked),
      close: () => client.disconnect(),
    };
  };
}
