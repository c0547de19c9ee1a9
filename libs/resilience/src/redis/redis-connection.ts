import slotOf from 'cluster-key-slot';
import type { RedisOptions } from 'ioredis';
import { SystemClock, type Clock } from '../core/clock.js';
import type { Environment } from '../core/environment.js';
import { copyClient, keyPrefixOf, templateOf, type RedisClient } from './redis-clients.js';
import { RedisLink } from './redis-link.js';
import type { RedisScript } from './redis-script.js';
import { RedisSubscriber, type MessageListener } from './redis-subscriber.js';
import type { RedisTarget } from './redis-target.js';
import { RedisUnavailableError } from './redis-unavailable.error.js';
import type { ScriptArgument } from './script-call.js';
import { ServerClock } from './server-clock.js';

export interface StoreStatus {
  store: 'redis' | 'queueRedis';
  state: 'up' | 'down';
  /** Commands that failed or passed their deadline. */
  errors: number;
}

export interface RedisSettings {
  store: 'redis' | 'queueRedis';
  target: RedisTarget;
  prefix: string;
  timeoutMs: number;
}

const LONGEST_START_MS = 2000;

/** A command whose reply is lost may have run, so it fails instead of being sent again. */
const AT_MOST_ONCE = { autoResendUnfulfilledCommands: false, maxRetriesPerRequest: 0 };

/** The one owner of a Redis: its connections, deadlines and outage state. */
export class RedisConnection {
  /** Starts every key and channel. It includes the `keyPrefix` of the app's client. */
  readonly prefix: string;
  readonly timeoutMs: number;
  /** Real time, which passes in Redis whatever clock the app runs on. */
  readonly clock: Clock = new SystemClock();
  private readonly recoveryListeners: (() => void)[] = [];
  private readonly subscriber = new RedisSubscriber(this.clock, () => {
    if (this.available) this.recovered();
  });
  private state: 'starting' | 'up' | 'down' | 'closed' = 'starting';
  private errors = 0;
  private template: Promise<RedisClient> | undefined;
  private started: Promise<void> | undefined;
  private endStart: (() => void) | undefined;
  private link: RedisLink | undefined;

  constructor(
    private readonly settings: RedisSettings,
    private readonly context: Pick<Environment, 'events'>,
  ) {
    this.prefix = keyPrefixOf(settings.target) + settings.prefix;
    this.timeoutMs = settings.timeoutMs;
  }

  get available(): boolean {
    return this.state === 'up';
  }

  get isCluster(): boolean {
    return (this.settings.target as { isCluster?: boolean }).isCluster === true;
  }

  /** Whether a script on this key would fail at once. On Cluster, other nodes may still serve. */
  isDownAt(key: string): boolean {
    return this.state !== 'starting' && this.link?.outageAt(key) !== undefined;
  }

  /** Keys may share a script call only if this is equal for them. */
  slotOf(key: string): number {
    return this.isCluster ? slotOf(key) : 0;
  }

  status(): StoreStatus {
    const state = this.available ? 'up' : 'down';
    return { store: this.settings.store, state, errors: this.errors };
  }

  /** Calls back when Redis or a subscription starts to work, the first time too. */
  onRecovery(listener: () => void): void {
    this.recoveryListeners.push(listener);
  }

  /** Waits briefly for a connection, and does not fail when Redis is away. */
  start(): Promise<void> {
    return (this.started ??= this.connect());
  }

  async close(): Promise<void> {
    this.state = 'closed';
    this.endStart?.();
    await this.template?.catch(() => undefined);
    this.link?.close();
    this.subscriber.close();
  }

  /** Rejects with a `RedisUnavailableError` in an outage, and a plain one if the script failed. */
  async run(
    script: RedisScript,
    keys: readonly string[],
    args: readonly ScriptArgument[],
    timeoutMs = this.timeoutMs,
  ): Promise<unknown> {
    try {
      if (this.state === 'starting') await this.start();
      if (!this.link) throw new RedisUnavailableError('the connection is closed');
      return await this.link.run({ script, keys, args, timeoutMs });
    } catch (error) {
      this.errors++;
      throw error;
    }
  }

  /** Redis's time `timeoutMs` from now. On Cluster, `key` says which node's clock is meant. */
  deadline(timeoutMs: number, key?: string): number {
    return (this.link?.clockAt(key) ?? new ServerClock()).at(this.clock.now() + timeoutMs);
  }

  subscribe(channel: string, listener: MessageListener): void {
    this.subscriber.add(channel, listener);
    this.connectSubscriber();
  }

  /** A further client to the same Redis, with no `keyPrefix`. The caller closes it. */
  async duplicate(overrides: RedisOptions = {}): Promise<RedisClient> {
    return copyClient(await this.loadTemplate(), overrides);
  }

  private loadTemplate(): Promise<RedisClient> {
    const { target, store } = this.settings;
    return (this.template ??= templateOf(target, `ResilienceModule option ${store}`));
  }

  private async connect(): Promise<void> {
    const template = await this.loadTemplate();
    if (this.state === 'closed') return;
    const client = copyClient(template, AT_MOST_ONCE);
    this.link = new RedisLink(client, `${this.prefix}:probe`, this.timeoutMs, {
      down: (reason) => {
        this.change('down', reason);
      },
      up: () => {
        this.change('up');
      },
    });
    this.connectSubscriber();
    const timeout = setTimeout(() => {
      this.change('down', `no connection within ${LONGEST_START_MS}ms`);
    }, LONGEST_START_MS);
    await new Promise<void>((resolve) => (this.endStart = resolve));
    clearTimeout(timeout);
  }

  private connectSubscriber(): void {
    if (this.link && this.state !== 'closed' && this.subscriber.needsClient) {
      this.subscriber.attach(copyClient(this.link.client, { autoResubscribe: false }));
    }
  }

  private change(state: 'up' | 'down', reason?: string): void {
    const before = this.state;
    if (before === state || before === 'closed') return;
    this.state = state;
    this.endStart?.();
    const { store } = this.settings;
    if (state === 'down') this.context.events.emit({ type: 'store', store, state, reason });
    else if (before === 'down') this.context.events.emit({ type: 'store', store, state });
    if (state === 'up') this.recovered();
  }

  private recovered(): void {
    for (const listener of this.recoveryListeners) listener();
  }
}
