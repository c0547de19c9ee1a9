import { AsyncResource } from 'node:async_hooks';
import type { Environment } from '../../core/environment.js';
import { OverloadedError, StoreUnavailableError, type ResilienceError } from '../../core/errors.js';
import { IdleWaiters } from '../../core/idle-waiters.js';
import type { MaybePromise } from '../../core/maybe-promise.js';
import type { PolicyIdentity } from '../../core/policy.js';
import { AdaptiveLimit } from './adaptive/adaptive-limit.js';
import type { QueueSettings } from './backpressure.settings.js';
import { drainTimeMs } from './drain-rate.js';
import { figuresOf } from './figures.js';
import { newQueueCounts } from './outcome.js';
import type { Eviction, QueueEntry, SlotPool } from './queue-entry.js';
import type { QueueFigures } from './queue.js';
import { SlotPools } from './slot-pools.js';
import { Slots, type SlotListener } from './slots.js';
import { PutBacks } from './waiting/put-backs.js';
import { WaitLimit } from './waiting/wait-limit.js';

export type Refusal = Eviction | 'queue_full';

/** Takes each entry of an in-process queue from its arrival to its one outcome. */
export class Scheduler implements SlotListener {
  readonly counts = newQueueCounts();
  readonly idle = new IdleWaiters(this);
  protected readonly pools: SlotPools;
  protected paused = false;
  private readonly slots: Slots;
  private readonly putBacks: PutBacks;
  private readonly waitLimit: WaitLimit;
  private closed = false;

  constructor(
    private readonly identity: PolicyIdentity,
    protected settings: QueueSettings,
    protected readonly environment: Environment,
  ) {
    const { clock } = environment;
    this.pools = new SlotPools(settings, environment.settings.maxKeys);
    this.slots = new Slots(clock, this.counts, this);
    this.putBacks = new PutBacks(clock, (entries) => {
      this.rejoin(entries);
    });
    this.waitLimit = new WaitLimit(clock, settings, this.pools, (entry) => {
      this.evict(entry, 'queue_timeout');
    });
    this.setLimit();
  }

  /** A paused queue's waiters would never run out. */
  get busy(): boolean {
    return this.slots.running > 0 || (this.pools.waiting > 0 && !this.paused);
  }

  /** Starts, queues or refuses the entry. */
  admit(entry: QueueEntry): void {
    const pool = this.pools.enter(entry.placement);
    if (!pool) {
      entry.done.reject(this.refuse('queue_full'));
      return;
    }
    entry.pool = pool;
    const now = (entry.arrivedAt = this.environment.clock.now());
    // The call may have brought a higher limit for its key.
    if (entry.placement.concurrency !== undefined) this.fill(pool, now);
    this.settle(entry, this.route(entry, now));
    if (!entry.awaits) return;
    entry.onCancel = this.cancelled;
    entry.call.cancellation.onCancel(entry);
  }

  /** Queues the next run of a job that is still running, to wait in front after a delay. */
  putBack(entry: QueueEntry, { pool, arrivedAt }: QueueEntry, delayMs: number): void {
    entry.pool = pool;
    entry.arrivedAt = arrivedAt;
    pool.entries++;
    if (this.closed) {
      this.evict(entry, 'shutting_down');
      return;
    }
    this.pools.roomOf(pool);
    this.hold(entry, 'time');
    const waitLeftMs = this.waitLimit.dueAt(entry) - this.environment.clock.now();
    this.putBacks.add(entry, Math.min(delayMs, waitLeftMs));
  }

  update(settings: QueueSettings): void {
    this.settings = this.pools.settings = this.waitLimit.settings = settings;
    this.setLimit();
    this.waitLimit.relist();
    this.fillAll();
  }

  setPaused(paused: boolean): void {
    this.paused = paused;
    this.fillAll();
  }

  figures(): QueueFigures {
    return {
      name: this.identity.name,
      ...figuresOf(this.pools, this.slots, this.putBacks, this.environment.clock.now()),
      ...this.counts,
    };
  }

  start?(): void;

  close(): MaybePromise<void> {
    this.closed = true;
    for (const entry of [...this.pools.waiters(), ...this.putBacks.takeAll()]) {
      this.evict(entry, 'shutting_down');
    }
  }

  lent(entry: QueueEntry): void {
    this.resume(entry, this.environment.clock.now());
  }

  finished(entry: QueueEntry, now: number): void {
    const { pool, nextBorrowers } = entry;
    this.fill(pool, now);
    // Nested calls that were not awaited now wait like any other.
    for (let next = nextBorrowers?.first; next; next = nextBorrowers?.first) {
      this.unhold(next);
      next.lender = undefined;
      next.arrivedAt = now;
      this.settle(next, this.route(next, now));
    }
    this.leave(entry);
  }

  private setLimit(): void {
    const { concurrency, concurrencyOf } = this.settings;
    const { slots, pools } = this;
    if (concurrency === 'adaptive') pools.setLimit((slots.adaptive ??= new AdaptiveLimit()).limit);
    else {
      slots.adaptive = undefined;
      if (!concurrencyOf) pools.setLimit(concurrency);
    }
  }

  private route(entry: QueueEntry, now: number): Refusal | undefined {
    const { pool } = entry;
    if (this.closed) return 'shutting_down';
    const lender = entry.call.held(pool) as QueueEntry | undefined;
    if (lender) return this.borrow(entry, lender, now);
    return pool.limit === 0 ? 'queue_full' : this.seekSlot(entry, now);
  }

  private borrow(entry: QueueEntry, lender: QueueEntry, now: number): Refusal | undefined {
    if (lender.borrower && this.pools.isFull) return 'queue_full';
    if (this.slots.borrow(entry, lender)) this.run(entry, now);
    else this.hold(entry, 'loan');
    return undefined;
  }

  protected seekSlot(entry: QueueEntry, now: number): Refusal | undefined {
    const { pool } = entry;
    const hasSlot = this.hasSlot(pool) && !pool.room?.size;
    if (!hasSlot) pool.room?.noteDemand(entry.placement);
    // A job may come back from a free slot, so it needs a place while others are coming back.
    const needsPlace = !hasSlot || (entry.job && (pool.putBack > 0 || this.pools.isFull));
    const place = !needsPlace || this.pools.placeFor(entry);
    if (!place) return 'queue_full';
    if (hasSlot) this.run(entry, now);
    else this.seat(entry, now, false);
    if (place !== true) this.evict(place, 'dropped');
    return undefined;
  }

  /** Whether this instance can give a slot by itself. */
  protected hasSlot({ running, limit }: SlotPool): boolean {
    return !this.paused && running < limit;
  }

  protected seat(entry: QueueEntry, now: number, inFront: boolean): void {
    const { pool, job, unattended, placement } = entry;
    entry.inOrder =
      unattended ||
      job !== undefined ||
      pool.limit === 1 ||
      placement.priority === 'critical' ||
      this.settings.shared ||
      this.settings.maxWaitMs === undefined;
    this.pools.roomOf(pool).add(entry, now, inFront);
    this.hold(entry, 'slot');
    this.waitLimit.watch(entry);
    job?.admitted();
  }

  private fill(pool: SlotPool, now: number): void {
    while (this.hasSlot(pool)) {
      const entry = pool.room?.takeTurn(now, this.slots.drainRate.meanRunMs);
      if (!entry) return;
      this.startUnlessOverdue(entry, now);
    }
  }

  protected fillAll(): void {
    const now = this.environment.clock.now();
    for (const pool of this.pools.crowded) this.fill(pool, now);
    this.idle.check();
  }

  /** The wait limit's timer is late whenever the event loop is. */
  protected startUnlessOverdue(entry: QueueEntry, now: number): void {
    if (entry.line && this.waitLimit.dueAt(entry) <= now) this.evict(entry, 'queue_timeout');
    else this.resume(entry, now);
  }

  private resume(entry: QueueEntry, now: number): void {
    this.unhold(entry);
    entry.call.trace?.waited(this.identity.name, now - entry.arrivedAt);
    this.run(entry, now);
  }

  protected run(entry: QueueEntry, now: number): void {
    entry.job?.admitted();
    if (entry.context) entry.context.runInAsyncScope(this.slots.start, undefined, entry, now);
    else this.slots.start(entry, now);
  }

  /** Jobs that were put back are older than any waiter, so they go in front. */
  private rejoin(entries: QueueEntry[]): void {
    const now = this.environment.clock.now();
    for (const entry of entries.sort((a, b) => a.arrivedAt - b.arrivedAt).reverse()) {
      this.unhold(entry);
      this.seat(entry, now, true);
    }
    for (const { pool } of entries) this.fill(pool, now);
    if (this.settings.jobMaxWaitMs !== undefined) this.waitLimit.relist();
  }

  protected hold(entry: QueueEntry, awaits: QueueEntry['awaits']): void {
    entry.context ??= new AsyncResource('BreakwaterQueue');
    entry.awaits = awaits;
    this.count(entry, 1);
  }

  protected unhold(entry: QueueEntry): void {
    if (!entry.awaits) return;
    if (entry.awaits === 'loan') entry.lender?.nextBorrowers?.remove(entry);
    else entry.pool.room?.remove(entry);
    this.count(entry, -1);
    entry.awaits = undefined;
  }

  private count({ pool, awaits, unattended }: QueueEntry, change: number): void {
    this.pools.waiting += change;
    if (awaits === 'redis') pool.asking += change;
    else if (awaits === 'time') pool.putBack += change;
    else if (awaits === 'slot' && unattended) pool.unattended += change;
  }

  private readonly cancelled = (entry: QueueEntry, reason: unknown): void => {
    if (!entry.awaits) return;
    this.counts.cancelled++;
    this.leave(entry);
    entry.done.reject(reason);
  };

  protected leave(entry: QueueEntry): void {
    this.unhold(entry);
    this.pools.leave(entry.pool);
    this.idle.check();
  }

  protected settle(entry: QueueEntry, code: Refusal | undefined): void {
    if (!code) return;
    this.leave(entry);
    entry.done.reject(this.refuse(code, entry.pool));
  }

  private refuse(code: Refusal, pool?: SlotPool): ResilienceError {
    this.counts.refused++;
    return this.refusal(code, pool);
  }

  protected evict(entry: QueueEntry, code: Eviction): void {
    this.counts[code === 'queue_timeout' ? 'expired' : 'dropped']++;
    this.leave(entry);
    entry.done.reject(this.refusal(code, entry.pool), code);
  }

  private refusal(code: Refusal, pool: SlotPool | undefined): ResilienceError {
    const { name, publicName } = this.identity;
    this.environment.events.refused(name, code);
    if (code === 'store_unavailable') return new StoreUnavailableError(publicName);
    const retryAfterMs =
      pool?.limit && !this.closed
        ? drainTimeMs(pool.depth, pool.limit, this.slots.drainRate.meanRunMs)
        : 0;
    return new OverloadedError(code, publicName, retryAfterMs);
  }
}
