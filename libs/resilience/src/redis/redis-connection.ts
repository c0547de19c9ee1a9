import slotOf from 'cluster-key-slot';
import type { RedisOptions } from 'ioredis';
import { SystemClock, type Clock } from '../core/clock.js';
import type { Environment } from '../core/environment.js';
import { EvictionWatch } from './eviction-watch.js';
import { Presence } from './presence.js';
import {
  hidePassword,
  keyPrefixOf,
  serverOptionsOf,
  templateOf,
  type RedisClient,
} from './redis-clients.js';
import type { RedisLink } from './redis-link.js';
import { RedisRefusals } from './redis-refusals.js';
import type { RedisScript } from './redis-script.js';
import { RedisSubscriber, type MessageListener } from './redis-subscriber.js';
import type { RedisTarget } from './redis-target.js';
import { RedisTopology, type Layout } from './redis-topology.js';
import { isReplyError, RedisUnavailableError } from './redis-unavailable.error.js';
import { ServerClock, type ScriptArgument, type ScriptRequest } from './script-call.js';

export interface StoreStatus {
  store: 'redis' | 'queueRedis';
  state: 'up' | 'down';
  /** Commands that failed or passed their deadline. */
  errors: number;
  /** Why it is down, or what it refuses though it is up. */
  reason?: string;
}

export interface RedisSettings {
  store: 'redis' | 'queueRedis';
  target: RedisTarget;
  prefix: string;
  timeoutMs: number;
}

const LONGEST_START_MS = 2000;
/** Keeps the subscriber's pings a small part of what an instance sends. */
const CALLS_PER_PING = 5;

/** Redis starts an error with a code in capitals. */
const REDIS_WORDS = /^[A-Z]{3,} /;

/** What the rest of the library sees of one Redis: scripts, channels, and whether it is up. */
export class RedisConnection {
  /** Starts every key and channel. It includes the `keyPrefix` of the app's client. */
  readonly prefix: string;
  readonly timeoutMs: number;
  /** Real time, which passes in Redis whatever clock the app runs on. */
  readonly clock: Clock = new SystemClock();
  /** Who else uses this Redis. */
  readonly presence: Presence;
  /** When it last lost Redis, or a node of it, by `clock`. */
  lostAt: number | undefined;
  readonly eviction = new EvictionWatch(this, (warning) => {
    this.context.events.failed(this.settings.store, new Error(warning));
  });
  private readonly recoveryListeners = new Set<() => void>();
  private readonly refusals = new RedisRefusals((reason) => {
    const words = this.link ? hidePassword(reason, this.link.client) : reason;
    this.context.events.failed(this.settings.store, new Error(words));
  });
  private readonly subscriber = new RedisSubscriber({
    clock: this.clock,
    refusals: this.refusals,
    isBusy: () => this.takeActivity(),
    renewed: this.recovered.bind(this),
    notify: this.notify.bind(this),
  });
  private state: 'starting' | 'up' | 'down' | 'closed' = 'starting';
  private outageReason: string | undefined;
  private errors = 0;
  private callsSincePing = 0;
  private loading: Promise<RedisTopology> | undefined;
  private topology: RedisTopology | undefined;
  private started: Promise<void> | undefined;
  private endStart: (() => void) | undefined;
  private endIdentifying: (() => void) | undefined;
  private readonly identifying = new Promise<void>((resolve) => (this.endIdentifying = resolve));

  constructor(
    private readonly settings: RedisSettings,
    private readonly context: Pick<Environment, 'events'>,
  ) {
    this.prefix = keyPrefixOf(settings.target) + settings.prefix;
    this.timeoutMs = settings.timeoutMs;
    this.presence = new Presence(this);
  }

  get available(): boolean {
    return this.state === 'up';
  }

  /** Whether `isCluster` is final. It is before Redis is first `available`. */
  get isIdentified(): boolean {
    return this.layout === 'single' || this.layout === 'cluster';
  }

  get isCluster(): boolean {
    return this.layout === 'cluster';
  }

  /** Whether the keys of one script call must share a slot, as far as is known. */
  get mayBeCluster(): boolean {
    return this.layout !== 'single';
  }

  /** Known from `start` on. Channels are common to all of a server's databases. */
  get database(): number {
    return Number(this.link && serverOptionsOf(this.link.client).db) || 0;
  }

  /** Waits for `isIdentified`, however long Redis is down. */
  async identified(): Promise<void> {
    if (!this.isIdentified) await this.start().then(() => this.identifying);
    if (this.state === 'closed') throw new RedisUnavailableError('the connection is closed');
  }

  /** Whether a script on this key would fail at once. On Cluster, other nodes may still serve. */
  isDownAt(key: string): boolean {
    return this.state !== 'starting' && this.link?.outageAt(key) !== undefined;
  }

  /** Keys may share a script call only if this is equal for them. */
  slotOf(key: string): number {
    return this.mayBeCluster ? slotOf(key) : 0;
  }

  status(): StoreStatus {
    const { available, errors, settings, link } = this;
    const reason = available ? (this.refusals.reason ?? this.eviction.warning) : this.outageReason;
    const status = { store: settings.store, state: available ? 'up' : 'down', errors } as const;
    return reason && link ? { ...status, reason: hidePassword(reason, link.client) } : status;
  }

  /** Calls back when Redis or all subscriptions start to work, and when a Cluster node is lost. */
  onRecovery(listener: () => void): () => void {
    this.recoveryListeners.add(listener);
    return () => void this.recoveryListeners.delete(listener);
  }

  /** Waits briefly for a connection, and does not fail when Redis is down. */
  start(): Promise<void> {
    return (this.started ??= this.connect());
  }

  async close(): Promise<void> {
    if (this.available) await this.presence.leave();
    this.presence.close();
    this.state = 'closed';
    this.endStart?.();
    this.endIdentifying?.();
    await this.loading?.catch(() => undefined);
    this.topology?.close();
    this.subscriber.close();
  }

  /** Rejects with a `RedisUnavailableError` in an outage, and a plain one if Redis refused it. */
  run(
    script: RedisScript,
    keys: readonly string[],
    args: readonly ScriptArgument[],
    timeoutMs = this.timeoutMs,
  ): Promise<unknown> {
    return this.send('link', { script, keys, args, timeoutMs });
  }

  /** As `run`, and then waits until the replicas of the first key's master have the write. */
  runReplicated(
    script: RedisScript,
    keys: readonly string[],
    args: readonly ScriptArgument[],
    timeoutMs = this.timeoutMs,
  ): Promise<unknown> {
    return this.send('writer', { script, keys, args, timeoutMs });
  }

  /** Redis's time `timeoutMs` from now. On Cluster, `key` says which node's clock is meant. */
  deadline(timeoutMs: number, key?: string): number {
    return (this.link?.clockAt(key) ?? new ServerClock()).at(this.clock.now() + timeoutMs);
  }

  /**
   * Gives the function that ends the subscription. `catchUp` runs whenever messages may have been
   * missed: when they first flow, after a lost connection and after an outage.
   */
  subscribe(channel: string, listener: MessageListener, catchUp?: () => void): () => void {
    const end = this.subscriber.add(channel, { listener, catchUp });
    this.connectSubscriber();
    return end;
  }

  /** A further client with no `keyPrefix`, once Redis is `identified`. The caller closes it. */
  async duplicate(overrides: RedisOptions = {}): Promise<RedisClient> {
    const topology = await this.load();
    await this.identified();
    return topology.openClient(overrides);
  }

  private get link(): RedisLink | undefined {
    return this.topology?.link;
  }

  private get layout(): Layout {
    if (this.topology) return this.topology.layout;
    return (this.settings.target as { isCluster?: boolean }).isCluster ? 'cluster' : 'unknown';
  }

  private async send(path: 'link' | 'writer', request: ScriptRequest): Promise<unknown> {
    this.callsSincePing++;
    try {
      if (this.state === 'starting') await this.start();
      const runner = this.topology?.[path];
      if (!runner) throw new RedisUnavailableError('the connection is closed');
      const result = await runner.run(request);
      this.refusals.end(request.script);
      return result;
    } catch (error) {
      this.errors++;
      if (!(error instanceof RedisUnavailableError)) {
        this.refusals.add(request.script, (error as Error).message);
      }
      throw error;
    }
  }

  private takeActivity(): boolean {
    const isBusy = this.callsSincePing >= CALLS_PER_PING || !this.available;
    if (isBusy) this.callsSincePing = 0;
    return isBusy;
  }

  private load(): Promise<RedisTopology> {
    const { prefix, timeoutMs, settings, clock, refusals } = this;
    const place = `ResilienceModule option ${settings.store}`;
    return (this.loading ??= templateOf(settings.target, place).then((owner) => {
      return (this.topology = new RedisTopology(owner, {
        ...{ prefix, timeoutMs, place, clock, refusals },
        up: this.change.bind(this, 'up'),
        down: this.change.bind(this, 'down'),
        // A node that fails over between two calls causes no outage, and may still lose writes.
        nodeLost: () => {
          this.lostAt = this.clock.now();
          this.recovered();
        },
        watch: this.reportRefusals,
      }));
    }));
  }

  private async connect(): Promise<void> {
    const topology = await this.load();
    if (this.state === 'closed') return;
    topology.openLink();
    const timeout = this.clock.setTimer(
      () => {
        this.change('down', `no connection within ${LONGEST_START_MS}ms`);
      },
      LONGEST_START_MS,
      true,
    );
    await new Promise<void>((resolve) => (this.endStart = resolve));
    timeout.cancel();
  }

  private readonly reportRefusals = (client: RedisClient): void => {
    client.on('error', (error: unknown) => {
      if (this.available && isReplyError(error)) this.refusals.add(this.settings, error.message);
    });
    client.on('ready', () => {
      this.refusals.end(this.settings);
    });
  };

  private connectSubscriber(): void {
    const { available, subscriber, topology } = this;
    if (available && subscriber.needsClient && topology)
      subscriber.connect(topology.openSubscriber);
  }

  private change(state: 'up' | 'down', reason?: string): void {
    const before = this.state;
    // An outage that began as a lost connection may turn out to be a wrong password.
    if (before === 'down' && reason && reason !== this.outageReason && REDIS_WORDS.test(reason)) {
      this.refusals.add(this, reason);
    }
    this.outageReason = reason;
    if (before === state || before === 'closed') return;
    this.state = state;
    this.endStart?.();
    const { store } = this.settings;
    if (state === 'down') {
      if (before === 'up') this.lostAt = this.clock.now();
      this.context.events.emit({ type: 'store', store, state, reason });
      return;
    }
    this.refusals.endAll();
    this.endIdentifying?.();
    this.connectSubscriber();
    this.subscriber.renewAll();
    if (before === 'down') this.context.events.emit({ type: 'store', store, state });
    this.recovered();
  }

  private recovered(): void {
    if (!this.available) return;
    for (const listener of this.recoveryListeners) this.notify(listener);
  }

  private notify(listener: () => void): void {
    try {
      listener();
    } catch (error) {
      this.context.events.failed(this.settings.store, error);
    }
  }
}
