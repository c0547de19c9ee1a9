// A gateway's request: a rate limit on Redis, and then one protected call.
import { APP_GUARD } from '@nestjs/core';
import { Redis } from 'ioredis';
import { ResilienceModule, UpstreamRegistry, enableGracefulShutdown } from 'nestjs-breakwater';
import type { Setup } from '../http/setup.js';
import { axiosWithOpossum, fetchWithCockatiel, type Client } from './clients.js';

// They are CommonJS, and can require Nest only once that has finished loading.
const { ThrottlerGuard, ThrottlerModule } = await import('@nestjs/throttler');
const { ThrottlerStorageRedisService } = await import('@nest-lab/throttler-storage-redis');

const { BENCH_INVENTORY_URL: url = '', BENCH_REDIS_URL: redis = '' } = process.env;
const [limit, window] = [1_000_000_000, 3_600_000];

function ours(): Setup {
  const module = ResilienceModule.forRoot({
    redis,
    prefix: 'bench',
    // A Redis that is slow to answer must not turn its decisions into local ones.
    storeTimeout: '10s',
    globalRateLimit: { limit, window, onStoreError: 'deny' },
    rateLimitHeaders: { ietf: false },
    upstreams: { inventory: { url } },
  });
  return {
    imports: [module],
    first: (_adapter, app) => enableGracefulShutdown(app),
    answer: (app) => {
      const inventory = app.get(UpstreamRegistry).get('inventory');
      return () => inventory.json('/stock/7');
    },
  };
}

function throttled(client: Client): Setup {
  const storage = new ThrottlerStorageRedisService(new Redis(redis));
  return {
    imports: [ThrottlerModule.forRoot({ throttlers: [{ limit, ttl: window }], storage })],
    providers: [{ provide: APP_GUARD, useClass: ThrottlerGuard }],
    answer: () => () => client('/stock/7'),
  };
}

export const GATEWAYS: Record<string, () => Setup> = {
  'ours, as a gateway': ours,
  'throttler, fetch and cockatiel': () => throttled(fetchWithCockatiel(url)),
  'throttler, axios and opossum': () => throttled(axiosWithOpossum(url)),
};
