import type { Clock, Timer } from '../core/clock.js';
import { ResilienceConfigError } from '../core/config-error.js';
import type { Environment, LifecycleHooks } from '../core/environment.js';
import { StoreUnavailableError } from '../core/errors.js';
import type { RedisConnection } from '../redis/redis-connection.js';
import { RedisStores } from '../redis/redis-stores.js';
import { ChangeStore, MOST_STORED } from './change-store.js';
import { eventOf, lapseOf, LASTING, type Change, type ChangeDraft } from './change.js';
import { History } from './history.js';

/** Finds a Redis that lost its data with no connection being lost. */
const POLL_EVERY_MS = 60_000;
const KEPT_AT_LEAST_MS = 60_000;
/** How long an instance may be cut off and still learn that something it holds was ended. */
const ENDING_KEPT_MS = 7 * 24 * 3_600_000;
/** A sweep looks at every change, so sweeps are rarer when there are many. */
const CHANGES_SWEPT_PER_MS = 50;

export interface ChangeRequest extends Omit<ChangeDraft, 'at' | 'until' | 'keepUntil'> {
  readonly forMs?: number | undefined;
  readonly user?: string | undefined;
}

/** Called when a change comes into force, ends another, or lapses. */
export type ChangeListener = (change: Change, isInForce: boolean) => void;

/** Every instance's full copy of the operators' changes: the latest one for each key. */
export class Changes implements LifecycleHooks {
  readonly history: History;
  private readonly redis: RedisConnection | undefined;
  private readonly store: ChangeStore | undefined;
  private readonly clock: Clock;
  private readonly startOfClock: number;
  private readonly bootedAt: number;
  private readonly latest = new Map<string, Change>();
  private readonly inForce = new Map<string, Change>();
  private readonly listeners: ChangeListener[] = [];
  private lastVersion = 0;

  private isClosed = false;
  private sweepAt = Infinity;
  private sweeper: Timer | undefined;
  private poller: Timer | undefined;
  private writing: Promise<void> = Promise.resolve();
  private syncing: Promise<void> = Promise.resolve();
  private nextSync: Promise<void> | undefined;

  constructor(private readonly environment: Environment) {
    this.redis = environment.service(RedisStores).redis;
    this.store = this.redis && new ChangeStore(this.redis, environment.events);
    this.clock = this.redis?.clock ?? environment.clock;
    this.history = new History(this.store, () => this.now());
    this.bootedAt = this.clock.now();
    this.startOfClock = this.clock.date() - this.bootedAt;
  }

  /** Milliseconds since 1970, as the fleet agrees on them. */
  now(): number {
    return this.store?.now() ?? Math.floor(this.startOfClock + this.clock.now());
  }

  onChange(listener: ChangeListener): void {
    this.listeners.push(listener);
  }

  /** The change to this key, if it is in force. */
  get(key: string): Change | undefined {
    const change = this.inForce.get(key);
    return change && (change.until ?? Infinity) > this.now() ? change : undefined;
  }

  /** Those in force, the oldest first. */
  list(action: Change['action']): Change[] {
    const now = this.now();
    return [...this.inForce.values()]
      .filter((change) => change.action === action && (change.until ?? Infinity) > now)
      .sort((a, b) => a.version - b.version);
  }

  /**
   * With Redis, the change is made there or nowhere. Changes go one at a time, so that a long list
   * of bans holds up no rate decision. `check` runs when it is this one's turn.
   */
  make(request: ChangeRequest, place: string, check?: () => void): Promise<void> {
    const made = this.writing.then(check).then(() => this.write(request, place));
    this.writing = made.catch(() => undefined);
    return made;
  }

  /** Resolves when this instance has what Redis had at the call, or could not get it. */
  sync(): Promise<void> {
    return (this.nextSync ??= this.syncing =
      this.syncing.then(() => {
        this.nextSync = undefined;
        return this.exchange();
      }));
  }

  async start(): Promise<void> {
    if (!this.store) return;
    await this.redis?.start();
    await this.store.subscribe(
      (change) => {
        this.hear(change);
      },
      () => this.sync(),
    );
    await this.poll();
  }

  close(): void {
    this.isClosed = true;
    this.sweeper?.cancel();
    this.poller?.cancel();
  }

  private async write({ forMs, user, ...request }: ChangeRequest, place: string): Promise<void> {
    const at = this.now();
    const until = forMs === undefined ? undefined : at + forMs;
    const replaced = this.latest.get(request.key);
    const replacedUntil = replaced && this.store ? (replaced.keepUntil ?? Infinity) : 0;
    const keepUntil =
      LASTING.has(request.action) && until === undefined
        ? undefined
        : Math.max(until ?? at + KEPT_AT_LEAST_MS, Math.min(replacedUntil, at + ENDING_KEPT_MS));
    const draft = { ...request, at, until, keepUntil };
    const version = this.store
      ? await this.store.write(draft, replaced?.version ?? 0, user).catch((cause: unknown) => {
          throw Object.assign(new StoreUnavailableError('control'), { cause });
        })
      : ++this.lastVersion;
    if (version === undefined) {
      const cause = `Redis already holds ${MOST_STORED} changes, counting those that were ended early`;
      throw new ResilienceConfigError(place, cause);
    }
    this.hear({ ...draft, version, user });
  }

  /** Takes a change that has just been made, here or on another instance. */
  private hear(change: Change): void {
    this.history.add([change]);
    this.learn(change, true);
  }

  private poll(): Promise<void> {
    if (!this.isClosed) this.poller = this.clock.setTimer(() => void this.poll(), POLL_EVERY_MS);
    return this.sync();
  }

  private async exchange(): Promise<void> {
    if (this.isClosed) return;
    // The connection reports a failure itself, and calls for another try when it recovers.
    const stored = await this.store?.readIfBehind().catch(() => undefined);
    if (stored) await this.reconcile(stored);
    await (stored ? this.history.exchange() : this.history.mendLoss());
  }

  /** Learns what Redis has, and writes back what it has lost. */
  private async reconcile(stored: Change[]): Promise<void> {
    const now = this.now();
    const bootTime = now - (this.clock.now() - this.bootedAt);
    for (const change of stored.sort((a, b) => a.version - b.version)) {
      if ((change.keepUntil ?? Infinity) > now) this.learn(change, change.at > bootTime);
    }

    const versions = new Map(stored.map(({ key, version }) => [key, version]));
    const lost = [...this.latest.values()].filter(
      ({ key, version, keepUntil = Infinity }) =>
        keepUntil > now && version > (versions.get(key) ?? 0),
    );
    await this.store?.restore(lost).catch(() => undefined);
  }

  /** What is not `isNews` was done before this instance started, and counts only if in force. */
  private learn(change: Change, isNews: boolean): void {
    const { key, action, version, until = Infinity, keepUntil = Infinity } = change;
    const known = this.latest.get(key);
    if (known?.version === version) known.user ??= change.user;
    if (this.isClosed || (known && known.version >= version)) return;
    const isInForce = LASTING.has(action) && until > this.now();
    const ended = this.inForce.delete(key);
    this.latest.set(key, change);
    if (isInForce) this.inForce.set(key, change);
    this.sweepBy(isInForce ? until : keepUntil);
    if (isNews || isInForce || ended) this.tell(change, isInForce);
    // Thousands of bans would drown the log of a boot.
    if (isNews || (isInForce && action !== 'ban'))
      this.environment.events.emit(eventOf(change, known));
  }

  private tell(change: Change, isInForce: boolean): void {
    for (const listener of this.listeners) {
      try {
        listener(change, isInForce);
      } catch (error) {
        this.environment.events.failed('control', error);
      }
    }
  }

  private sweepBy(time: number): void {
    if (time >= this.sweepAt) return;
    this.sweepAt = time;
    this.sweeper?.cancel();
    this.sweeper = this.clock.setTimer(this.sweep, time - this.now());
  }

  private readonly sweep = (): void => {
    const now = this.now();
    let next = Infinity;
    this.sweepAt = Infinity;
    for (const [key, change] of this.latest) {
      const { until = Infinity, keepUntil = Infinity } = change;
      if (until <= now && this.inForce.delete(key)) {
        this.tell(change, false);
        this.environment.events.emit(lapseOf(change));
      }
      if (keepUntil <= now) this.latest.delete(key);
      else next = Math.min(next, this.inForce.has(key) ? until : keepUntil);
    }
    this.sweepBy(Math.max(next, now + Math.ceil(this.latest.size / CHANGES_SWEPT_PER_MS)));
  };
}
