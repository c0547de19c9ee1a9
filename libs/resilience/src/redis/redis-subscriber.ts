import type { Clock, Timer } from '../core/clock.js';
import { atEndOfTurn, coalesced } from '../core/coalesced.js';
import { Heartbeat } from './heartbeat.js';
import { isConnected, reconnect, type RedisClient } from './redis-clients.js';
import type { RedisRefusals } from './redis-refusals.js';
import { explainFailure, isReplyError } from './redis-unavailable.error.js';

export type MessageListener = (message: string) => void;

export interface Subscription {
  readonly listener: MessageListener;
  /** Learns what the messages that were missed would have said. */
  readonly catchUp: (() => void) | undefined;
}

export interface SubscriberHost {
  readonly clock: Clock;
  readonly refusals: RedisRefusals;
  /** Whether the app uses Redis just now, so that a dead connection should be found quickly. */
  isBusy(): boolean;
  /** Messages flow again on every channel. */
  renewed(): void;
  /** Calls one of the library's listeners, whose error must not reach the socket's parser. */
  notify(listener: () => void): void;
}

const RETRY_DENIED_MS = 5000;
const REOPEN_MS = 200;

/** Subscriptions that outlive any one connection. */
export class RedisSubscriber {
  private readonly channels = new Map<string, Set<Subscription>>();
  /** Subscriptions to send at the end of this turn, all in one command. */
  private readonly due = new Map<Subscription, string>();
  private readonly denied = new Set<string>();
  private client: RedisClient | undefined;
  private heartbeat: Heartbeat<RedisClient> | undefined;
  private retry: Timer | undefined;
  private reopening: Timer | undefined;
  private isRenewing = false;
  private isClosed = false;

  constructor(private readonly host: SubscriberHost) {}

  get needsClient(): boolean {
    return !this.client && !this.reopening && this.channels.size > 0;
  }

  add(channel: string, subscription: Subscription): () => void {
    const subscriptions = this.channels.get(channel) ?? new Set();
    this.channels.set(channel, subscriptions.add(subscription));
    this.due.set(subscription, channel);
    this.sendSoon();
    return () => {
      this.due.delete(subscription);
      if (!subscriptions.delete(subscription) || subscriptions.size > 0) return;
      this.channels.delete(channel);
      this.allow(channel);
      // A connection that is lost forgets the channel anyway.
      if (this.client?.status === 'ready') this.client.unsubscribe(channel).catch(() => undefined);
    };
  }

  /** `open` is asked again whenever its client has ended, or it had none to give. */
  connect(open: () => RedisClient | undefined): void {
    const reopen = (): void => {
      this.heartbeat?.stop();
      if (this.isClosed) return;
      this.reopening = this.host.clock.setTimer(() => {
        this.connect(open);
      }, REOPEN_MS);
    };
    const client = (this.client = open());
    if (!client) {
      reopen();
      return;
    }
    client.once('end', reopen);
    client.on('ready', this.renewAll);
    client.on('message', (channel: string, message: string) => {
      for (const { listener } of this.channels.get(channel) ?? []) {
        this.host.notify(() => {
          listener(message);
        });
      }
    });
    this.heartbeat = new Heartbeat(this.host.clock, {
      connections: () => [client].filter(isConnected),
      ping: () => client.ping(),
      replace: reconnect,
      isBusy: () => this.host.isBusy(),
    });
  }

  /** Subscribes again, and has every subscription catch up. */
  readonly renewAll = (): void => {
    this.isRenewing = true;
    this.renew(this.channels.keys());
  };

  close(): void {
    this.isClosed = true;
    this.channels.clear();
    this.due.clear();
    this.retry?.cancel();
    this.reopening?.cancel();
    this.heartbeat?.stop();
    this.client?.disconnect();
  }

  private renew(channels: Iterable<string>): void {
    for (const channel of channels) {
      for (const subscription of this.channels.get(channel) ?? []) {
        this.due.set(subscription, channel);
      }
    }
    this.sendSoon();
  }

  private readonly sendSoon = coalesced(atEndOfTurn, () => {
    if (this.client?.status !== 'ready' || this.due.size === 0) return;
    const { isRenewing } = this;
    this.isRenewing = false;
    void this.send(this.client, [...this.due]).then(() => {
      if (isRenewing) this.host.renewed();
    });
    this.due.clear();
  });

  private async send(client: RedisClient, batch: [Subscription, string][]): Promise<void> {
    const channels = new Set(batch.map(([, channel]) => channel));
    try {
      await client.subscribe(...channels);
      for (const channel of channels) this.allow(channel);
    } catch (error) {
      if (isReplyError(error) && channels.size > 1) {
        // Redis denies them all for the sake of one.
        await Promise.all(batch.map((entry) => this.send(client, [entry])));
        return;
      }
      for (const channel of channels) this.tryLater(channel);
      if (!isReplyError(error)) return;
      const cause = `cannot subscribe to ${[...channels].join()}: ${explainFailure(error).message}`;
      this.host.refusals.add(this, cause);
    }
    // With a denied channel, catching up at each try is the only way to hear anything.
    for (const [subscription, channel] of batch) {
      const { catchUp } = subscription;
      if (catchUp && this.channels.get(channel)?.has(subscription)) this.host.notify(catchUp);
    }
  }

  private tryLater(channel: string): void {
    if (!this.channels.has(channel)) return;
    this.denied.add(channel);
    this.retry ??= this.host.clock.setTimer(() => {
      this.retry = undefined;
      this.renew(this.denied);
    }, RETRY_DENIED_MS);
  }

  private allow(channel: string): void {
    if (this.denied.delete(channel) && this.denied.size === 0) this.host.refusals.end(this);
  }
}
