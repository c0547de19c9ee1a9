import type { Clock } from '../core/clock.js';
import { Heartbeat } from './heartbeat.js';
import { isConnected, reconnect, type RedisClient } from './redis-clients.js';

export type MessageListener = (message: string) => void;

/** Subscriptions that outlive any one connection. */
export class RedisSubscriber {
  private readonly listeners = new Map<string, MessageListener[]>();
  private client: RedisClient | undefined;
  private heartbeat: Heartbeat<RedisClient> | undefined;

  /** `onSubscribed` runs whenever messages start to flow, since earlier ones were missed. */
  constructor(
    private readonly clock: Clock,
    private readonly onSubscribed: () => void,
  ) {}

  get needsClient(): boolean {
    return !this.client && this.listeners.size > 0;
  }

  add(channel: string, listener: MessageListener): void {
    this.listeners.set(channel, [...(this.listeners.get(channel) ?? []), listener]);
    if (this.client?.status === 'ready') this.subscribe([channel]);
  }

  attach(client: RedisClient): void {
    this.client = client;
    client.on('ready', () => {
      this.subscribe([...this.listeners.keys()]);
    });
    client.on('message', (channel: string, message: string) => {
      for (const listener of this.listeners.get(channel) ?? []) listener(message);
    });
    this.heartbeat = new Heartbeat(this.clock, {
      connections: () => [client].filter(isConnected),
      // On Cluster, a PING would not travel on the connection that holds the subscriptions.
      ping: () => client.subscribe(...[...this.listeners.keys()].slice(0, 1)),
      replace: reconnect,
    });
  }

  close(): void {
    this.heartbeat?.stop();
    this.client?.disconnect();
  }

  private subscribe(channels: string[]): void {
    // A lost connection subscribes again when it is next ready.
    this.client?.subscribe(...channels).then(this.onSubscribed, () => undefined);
  }
}
