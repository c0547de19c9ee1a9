import { setTimeout as sleep } from 'node:timers/promises';
import { loadPeer } from '../../common/optional-peer.js';
import { isCluster, reconnect, type RedisClient } from '../../redis/redis-clients.js';
import type { RedisConnection } from '../../redis/redis-connection.js';

export type BullMq = typeof import('bullmq');

export interface OpenLink {
  readonly bullmq: BullMq;
  readonly connection: RedisClient;
}

const PING_TIMEOUT_MS = 1000;

/** BullMQ itself, and the one connection that an application's workers share. */
export class BullMqLink {
  private opened: Promise<OpenLink> | undefined;
  private connection: RedisClient | undefined;

  constructor(
    private readonly redis: RedisConnection,
    private readonly place: string,
  ) {
    redis.onRecovery(() => void this.revive());
  }

  open(): Promise<OpenLink> {
    return (this.opened ??= this.connect());
  }

  async close(): Promise<void> {
    await this.opened?.catch(() => undefined);
    this.connection?.disconnect();
    this.connection = undefined;
  }

  private async connect(): Promise<OpenLink> {
    const bullmq = await loadPeer('bullmq', this.place, () => import('bullmq'));
    // A worker's commands wait out an outage: its locks make them safe to send late or twice.
    this.connection = await this.redis.duplicate({
      maxRetriesPerRequest: null,
      autoResendUnfulfilledCommands: true,
      reconnectOnError: ({ message }) => (message.includes('READONLY') ? 2 : false),
    });
    return { bullmq, connection: this.connection.setMaxListeners(0) };
  }

  /** After a failover, this connection may still be waiting on a server that went silent. */
  private async revive(): Promise<void> {
    const { connection } = this;
    if (connection?.status !== 'ready') return;
    if (isCluster(connection)) {
      connection.refreshSlotsCache();
      return;
    }
    const answered = await Promise.race([
      connection.ping().catch(() => 'failed'),
      sleep(PING_TIMEOUT_MS, undefined, { ref: false }),
    ]);
    if (!answered && this.connection) reconnect(connection);
  }
}
