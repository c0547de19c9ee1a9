import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll } from '@jest/globals';
import { RedisServer } from './redis-server.js';

/** Both stores, for `describe.each`. Each call of `options` gives a fresh namespace. */
export function useStores() {
  let redis: RedisServer;
  beforeAll(async () => {
    redis = await RedisServer.start();
  });
  afterAll(() => redis.stop());
  return [
    { name: 'memory', options: () => ({}) },
    {
      name: 'Redis',
      options: () => ({ redis: redis.url, prefix: randomUUID(), storeTimeout: '5s' }),
    },
  ];
}
