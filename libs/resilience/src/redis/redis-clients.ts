import slotOf from 'cluster-key-slot';
import type { Cluster, Redis, RedisOptions } from 'ioredis';
import { loadPeer } from '../core/optional-peer.js';
import { isRedisClient, type RedisTarget } from './redis-target.js';
import { isReplyError } from './redis-unavailable.error.js';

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
  const { Redis } = await loadPeer('ioredis', place);
  return typeof target === 'string'
    ? new Redis(target, { lazyConnect: true })
    : new Redis({ ...(target as RedisOptions), lazyConnect: true });
}

/** The template to use for a server that has slots. `plain` stays if there is no node to go to. */
export async function shardedTemplateOf(
  plain: Redis,
  connection: RedisClient,
  place: string,
): Promise<RedisClient> {
  const slots = await connection.cluster('SLOTS').catch((error: unknown) => {
    // A sharding proxy routes by itself, and does not know this command.
    if (isReplyError(error) && error.message.startsWith('ERR')) return undefined;
    throw error;
  });
  if (slots?.length === 0) throw new Error('CLUSTERDOWN no node has any slot');
  // A node that has never met another does not know its own address.
  const hasNodes = slots?.some(([, , master]) => master?.[0]);
  return hasNodes && !plain.options.path ? clusterTemplateOf(plain, place) : plain;
}

async function clusterTemplateOf({ options }: Redis, place: string): Promise<Cluster> {
  const { Cluster } = await loadPeer('ioredis', place);
  const { host = 'localhost', port = 6379 } = options;
  const redisOptions = Object.fromEntries(
    Object.entries(options).filter(([name]) => !CLUSTER_SETS_ITSELF.includes(name)),
  );
  return new Cluster([{ host, port }], {
    lazyConnect: true,
    redisOptions,
    // A certificate names the host, not its address.
    dnsLookup: (name, found) => {
      found(null, name);
    },
  });
}

const CLUSTER_SETS_ITSELF = ['host', 'port', 'path', 'retryStrategy', 'lazyConnect', 'readOnly'];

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

/** Opens a connection to the template's address, with the credentials that `owner` has by then. */
export function copyClient(
  template: RedisClient,
  overrides: RedisOptions,
  owner: RedisClient,
): RedisClient {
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
  return adopt(client, owner);
}

/**
 * A plain connection to one node, which ends when the Cluster's own does. Every node has every
 * message, and a `Cluster` would move its subscriptions in silence, in a tight loop if no node is up.
 */
export function copyOfAnyNode(
  cluster: Cluster,
  overrides: RedisOptions,
  owner: RedisClient,
): RedisClient | undefined {
  const masters = cluster.nodes('master');
  const ready = masters.filter(({ status }) => status === 'ready');
  const nodes = ready.length > 0 ? ready : masters;
  const node = nodes[Math.floor(Math.random() * nodes.length)];
  if (!node) return undefined;
  const client = copyClient(node, { ...overrides, retryStrategy: null }, owner);
  const end = (): void => {
    client.disconnect();
  };
  node.once('end', end);
  client.once('end', () => node.off('end', end));
  return client;
}

/** BullMQ makes copies of its own, which need the same care. */
function adopt(client: RedisClient, owner: RedisClient): RedisClient {
  followCredentials(client, owner);
  client.on('+node', (node: Redis) => {
    followCredentials(node, owner);
  });
  client.on('error', ({ command }: { command?: { name: string } }) => {
    // ioredis would carry on in database 0, among the keys of someone else.
    if (command?.name === 'select') client.disconnect(true);
  });
  const duplicate = client.duplicate.bind(client) as (...args: unknown[]) => RedisClient;
  return Object.assign(client, {
    duplicate: (...args: unknown[]) => adopt(duplicate(...args), owner),
  });
}

/** ioredis reads its options at each connect, so a rotated password is picked up. */
function followCredentials(client: RedisClient, owner: RedisClient): void {
  for (const name of ['username', 'password'] as const) {
    const get = (): string | undefined => serverOptionsOf(owner)[name];
    const property = { get, set: () => undefined, enumerable: true, configurable: true };
    Object.defineProperty(serverOptionsOf(client), name, property);
  }
}

export function serverOptionsOf(client: RedisClient): RedisOptions {
  return (isCluster(client) ? client.options.redisOptions : client.options) ?? {};
}

/** The address of the Cluster node that holds a key; `''` stands for the client as a whole. */
export function serverOf(client: RedisClient, key: string): string {
  return isCluster(client) ? (client.slots[slotOf(key)]?.[0] ?? '') : '';
}

export function connectionTo(client: RedisClient, server: string): Redis | undefined {
  if (!isCluster(client)) return client;
  return client.nodes().find(({ options }) => [options.host, options.port].join(':') === server);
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
  const { password } = serverOptionsOf(client);
  return password ? text.replaceAll(password, '***') : text;
}
