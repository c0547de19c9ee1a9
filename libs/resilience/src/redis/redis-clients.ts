import type { Cluster, Redis, RedisOptions } from 'ioredis';
import { loadPeer } from '../core/optional-peer.js';
import { isRedisClient, type RedisTarget } from './redis-target.js';

export type RedisClient = Redis | Cluster;

interface PrefixOptions {
  keyPrefix?: string;
  redisOptions?: PrefixOptions;
}

export function isCluster(client: RedisClient): client is Cluster {
  return client.isCluster;
}

export function keyPrefixOf(target: RedisTarget): string {
  if (typeof target === 'string') {
    return new URLSearchParams(target.split('?')[1]).get('keyPrefix') ?? '';
  }
  const options: PrefixOptions = isRedisClient(target) ? target.options : target;
  return options.keyPrefix || options.redisOptions?.keyPrefix || '';
}

/** A client to copy others from. It is never connected by us. */
export async function templateOf(target: RedisTarget, place: string): Promise<RedisClient> {
  if (isRedisClient(target)) return target as RedisClient;
  const { Redis } = await loadPeer('ioredis', place, () => import('ioredis'));
  return typeof target === 'string'
    ? new Redis(target, { lazyConnect: true })
    : new Redis({ ...(target as RedisOptions), lazyConnect: true });
}

const reconnectDelayMs = (attempt: number): number => Math.min(attempt * 50, 500);

/** Whatever the app's client does, ours keep reconnecting and give plain replies. */
const OUR_OPTIONS: RedisOptions = {
  keyPrefix: '',
  stringNumbers: false,
  replyMapping: 'legacy',
  enableAutoPipelining: false,
  enableOfflineQueue: true,
  commandTimeout: undefined,
  socketTimeout: undefined,
  reconnectOnError: null,
  disconnectTimeout: 100,
};

/** Opens a connection with the template's address and credentials. Its errors are never unhandled. */
export function copyClient(template: RedisClient, overrides: RedisOptions): RedisClient {
  const lazyConnect = overrides.lazyConnect ?? false;
  const client = isCluster(template)
    ? template.duplicate([], {
        keyPrefix: '',
        lazyConnect,
        scaleReads: 'master',
        enableAutoPipelining: false,
        enableOfflineQueue: overrides.enableOfflineQueue ?? true,
        // It asks any one node, and waits for ever if that one is frozen.
        enableReadyCheck: false,
        clusterRetryStrategy: reconnectDelayMs,
        ...(overrides.autoResendUnfulfilledCommands === false && { retryDelayOnFailover: 0 }),
        redisOptions: { ...template.options.redisOptions, ...OUR_OPTIONS, ...overrides },
      })
    : template.duplicate({
        ...OUR_OPTIONS,
        lazyConnect,
        retryStrategy: reconnectDelayMs,
        sentinelRetryStrategy: reconnectDelayMs,
        sentinelCommandTimeout: template.options.sentinelCommandTimeout ?? 2000,
        failoverDetector: true,
        ...overrides,
      });
  client.on('error', () => undefined);
  return client;
}

export function isConnected({ status }: RedisClient): boolean {
  return status === 'ready' || status === 'connect';
}

/** Replaces a connection that may be dead without having closed. */
export function reconnect(client: RedisClient): void {
  if (client.status === 'end') client.connect().catch(() => undefined);
  else if (isConnected(client)) client.disconnect(true);
}

export function hidePassword(text: string, client: RedisClient): string {
  const password = (isCluster(client) ? client.options.redisOptions : client.options)?.password;
  return password ? text.replaceAll(password, '***') : text;
}
