import type { Environment, LifecycleHooks } from '../core/environment.js';
import { RedisConnection } from './redis-connection.js';
import type { RedisTarget } from './redis-target.js';

export interface RedisStoresSettings {
  readonly redis?: RedisTarget | undefined;
  readonly queueRedis?: RedisTarget | undefined;
  readonly prefix?: string | undefined;
  readonly storeTimeout: number;
}

/** An application's connections. It has none while policies are off. */
export class RedisStores implements LifecycleHooks {
  readonly redis: RedisConnection | undefined;
  /** For durable queues: `queueRedis`, or else `redis`. */
  readonly queueRedis: RedisConnection | undefined;
  readonly all: readonly RedisConnection[];

  constructor(environment: Environment, settings?: RedisStoresSettings) {
    const [redis, queueRedis] = (['redis', 'queueRedis'] as const).map((store) => {
      const target = settings?.[store];
      if (!target || environment.settings.policiesOff) return undefined;
      const { prefix = '', storeTimeout: timeoutMs } = settings;
      return new RedisConnection({ store, target, prefix, timeoutMs }, environment);
    });
    this.redis = redis;
    this.queueRedis = queueRedis ?? redis;
    this.all = [redis, queueRedis].filter((store) => store !== undefined);
  }

  async start(): Promise<void> {
    await Promise.all(this.all.map((store) => store.start()));
    await this.redis?.presence.start();
  }

  async close(): Promise<void> {
    await Promise.all(this.all.map((store) => store.close()));
  }
}
