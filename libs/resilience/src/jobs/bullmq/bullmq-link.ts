import { Heartbeat } from '../../redis/heartbeat.js';
import { loadPeer } from '../../core/optional-peer.js';
import { isCluster, isConnected, reconnect, type RedisClient } from '../../redis/redis-clients.js';
import type { RedisConnection } from '../../redis/redis-connection.js';
import { ignoreFailure } from './durable-context.js';

export type BullMq = typeof import('bullmq');

export interface OpenLink {
  readonly bullmq: BullMq;
  readonly connection: RedisClient;
}

/** BullMQ itself, and the one connection that an application's workers share. */
export class BullMqLink {
  private opened: Promise<OpenLink> | undefined;
  private connection: RedisClient | undefined;
  private heartbeat: Heartbeat<RedisClient> | undefined;
  private readonly copies: RedisClient[] = [];

  constructor(
    private readonly redis: RedisConnection,
    private readonly place: string,
  ) {
    redis.onRecovery(() => {
      const { connection } = this;
      if (connection?.status === 'ready' && isCluster(connection)) connection.refreshSlotsCache();
    });
  }

  open(): Promise<OpenLink> {
    return (this.opened ??= this.connect());
  }

  async close(): Promise<void> {
    await this.opened?.catch(() => undefined);
    this.heartbeat?.stop();
    this.connection?.disconnect();
    this.connection = undefined;
    for (const copy of this.copies.splice(0)) copy.disconnect();
  }

  private async connect(): Promise<OpenLink> {
    const bullmq = await loadPeer('bullmq', this.place, () => import('bullmq'));
    // A worker's commands wait out an outage: its locks make them safe to send late or twice.
    this.connection = await this.redis.duplicate({
      maxRetriesPerRequest: null,
      autoResendUnfulfilledCommands: true,
      reconnectOnError: ({ message }) => (message.includes('READONLY') ? 2 : false),
    });
    this.ownCopiesOf(this.connection);
    this.heartbeat = this.watch(this.connection);
    return { bullmq, connection: this.connection.setMaxListeners(0) };
  }

  /**
   * Each worker copies the connection to block on. One that is closed during an outage would connect
   * its copy again, and so keep the process alive for ever.
   */
  private ownCopiesOf(connection: RedisClient): void {
    const duplicate = connection.duplicate.bind(connection) as (...args: unknown[]) => RedisClient;
    const duplicateAndOwn = (...args: unknown[]): RedisClient => {
      const copy = duplicate(...args);
      const connect = copy.connect.bind(copy);
      copy.connect = () =>
        this.connection ? connect() : Promise.reject(new Error('Connection is closed.'));
      copy.on('error', ignoreFailure);
      this.copies.push(copy);
      return copy;
    };
    Object.assign(connection, { duplicate: duplicateAndOwn });
  }

  /** While Redis itself is away, silence says nothing, and a resend could take a job twice. */
  private watch(connection: RedisClient): Heartbeat<RedisClient> {
    const cluster = isCluster(connection) ? connection : undefined;
    return new Heartbeat<RedisClient>(this.redis.clock, {
      connections: () => {
        const all = this.redis.available ? (cluster?.nodes('master') ?? [connection]) : [];
        return all.filter(isConnected);
      },
      ping: (client) => client.ping(),
      replace: (client) => {
        // A Cluster opens another connection to the node by itself.
        if (cluster) client.disconnect();
        else reconnect(client);
      },
    });
  }
}
