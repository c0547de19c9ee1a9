/** The most used ioredis options. Every other one is passed on too. */
export interface RedisServerOptions {
  host?: string;
  port?: number | string;
  path?: string;
  username?: string;
  password?: string;
  db?: number | string;
  tls?: object;
  keyPrefix?: string;
  /** With `name`, finds the master through Sentinel. */
  sentinels?: { host?: string; port?: number | string }[];
  name?: string;
}

/** An ioredis `Redis` or `Cluster`. Its settings are copied; it is never used or closed. */
export interface RedisClientLike {
  readonly options: object;
  readonly status: string;
  duplicate(): unknown;
}

/** A URL such as `redis://host:6379`, ioredis options, or an ioredis `Redis` or `Cluster`. */
export type RedisTarget =
  string | RedisClientLike | RedisServerOptions | (RedisServerOptions & Record<string, unknown>);

/** @internal */
export function isRedisClient(target: unknown): target is RedisClientLike {
  return typeof (target as { defineCommand?: unknown } | null)?.defineCommand === 'function';
}
