import { AsyncResource } from 'node:async_hooks';
import type { Environment } from '../../core/environment.js';
import { OverloadedError, StoreUnavailableError, type ResilienceError } from '../../core/errors.js';
import { IdleWaiters } from '../../core/idle-waiters.js';
import type { PolicyIdentity } from '../../core/policy.js';
import { RedisStores } from '../../redis/redis-stores.js';
import { AdaptiveLimit } from './adaptive/adaptive-limit.js';
import type { QueueSettings } from './backpressure.settings.js';
import { drainTimeMs } from './drain-rate.js';
import { figuresOf } from './figures.js';
import { newQueueCounts } from './outcome.js';
import type { Eviction, QueueEntry, SlotPool } from './queue-entry.js';
import type { QueueFigures } from './queue.js';
import { SharedSlots, type Claim, type ClaimListener } from './shared/shared-slots.js';
import { SlotPools } from './slot-pools.js';
import { Slots, type SlotListener } from './slots.js';
import { PutBacks } from './waiting/put-backs.js';
import { WaitLimit } from './waiting/wait-limit.js';

type Refusal = Eviction | 'queue_full';

/** Takes each entry of an in-process queue from its arrival to its one outcome. */
export class Scheduler implements SlotListener, ClaimListener<QueueEntry> {
  readonly counts = newQueueCounts();
  readonly idle = new IdleWaiters(this);
  private readonly pools: SlotPools;
  private readonly slots: Slots;
  /** Set if Redis says when a slot is free. */
  private readonly shared: SharedSlots<QueueEntry> | undefined;
  private readonly putBacks: PutBacks;
  private readonly waitLimit: WaitLimit;
  private paused = false;
  private closed = false;

  constructor(
    private readonly identity: PolicyIdentity,
    private settings: QueueSettings,
    private readonly environment: Environment,
  ) {
    const { clock } = environment;
    const redis = settings.shared ? environment.service(RedisStores).redis : undefined;
    this.shared =
      redis && new SharedSlots(redis, identity.publicName, settings.stallTimeoutMs, this);
    this.pools = new SlotPools(settings, environment.settings.maxKeys);
    this.slots = new Slots(clock, this.counts, this);
    this.putBacks = new PutBacks(clock, (entries) => {
      this.rejoin(entries);
    });
    this.waitLimit = new WaitLimit(clock, settings, this.pools, (entry) => {
      this.evict(entry, 'queue_timeout');
    });
    this.update(settings);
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
    const { concurrency, concurrencyOf } = settings;
    const { slots, pools } = this;
    this.settings = pools.settings = this.waitLimit.settings = settings;
    if (concurrency === 'adaptive') pools.setLimit((slots.adaptive ??= new AdaptiveLimit()).limit);
    else {
      slots.adaptive = undefined;
      if (!concurrencyOf) pools.setLimit(concurrency);
    }
    this.waitLimit.relist();
    this.shared?.catchUp();
    this.fillAll();
  }

  setPaused(paused: boolean): void {
    if (paused === this.paused) return;
    this.paused = paused;
    // A place in Redis's line would take slots from instances that go on.
    for (const entry of this.pools.waiters()) {
      if (paused) this.dropClaim(entry);
      else this.claim(entry, true);
    }
    this.fillAll();
  }

  figures(): QueueFigures {
    const { pools, slots, putBacks, shared } = this;
    return {
      name: this.identity.name,
      ...figuresOf(pools, slots, putBacks, this.environment.clock.now()),
      ...(shared && { storeErrors: shared.errors }),
      ...this.counts,
    };
  }

  start(): void {
    this.shared?.listen();
  }

  async close(): Promise<void> {
    this.closed = true;
    const asking = this.shared?.holders().filter(({ awaits }) => awaits === 'redis') ?? [];
    for (const entry of [...this.pools.waiters(), ...this.putBacks.takeAll(), ...asking]) {
      this.evict(entry, 'shutting_down');
    }
    await this.shared?.close();
  }

  lent(entry: QueueEntry): void {
    this.resume(entry, this.environment.clock.now());
  }

  finished(entry: QueueEntry, now: number): void {
    const { pool, nextBorrowers } = entry;
    this.dropClaim(entry);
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

  granted(claim: Claim<QueueEntry>): void {
    const now = this.environment.clock.now();
    const { holder } = claim;
    // Redis says that it is this instance's turn, and the room says whose.
    const entry = (holder.line && holder.pool.room?.takeTurn(now, 0)) ?? holder;
    [holder.claim, entry.claim] = [entry.claim, claim];
    if (holder.claim) holder.claim.holder = holder;
    claim.holder = entry;
    if (entry.line || !this.paused) this.startUnlessOverdue(entry, now);
    else {
      this.dropClaim(entry);
      this.notGranted(entry);
    }
  }

  notGranted(entry: QueueEntry): void {
    if (entry.awaits !== 'redis') return;
    this.unhold(entry);
    if (this.paused || entry.claim?.state === 'released') this.dropClaim(entry);
    this.settle(entry, this.place(entry, this.environment.clock.now()));
  }

  storeFailed(): void {
    if (this.settings.onStoreError !== 'deny') this.fillAll();
    else {
      const denied = [...this.pools.waiters()].filter((entry) => !entry.unattended && !entry.job);
      for (const entry of denied) this.evict(entry, 'store_unavailable');
    }
  }

  private route(entry: QueueEntry, now: number): Refusal | undefined {
    const { pool } = entry;
    if (this.closed) return 'shutting_down';
    const lender = entry.call.held(pool) as QueueEntry | undefined;
    if (lender) {
      if (lender.borrower && this.pools.isFull) return 'queue_full';
      if (this.slots.borrow(entry, lender)) this.run(entry, now);
      else this.hold(entry, 'loan');
      return undefined;
    }
    if (pool.limit === 0) return 'queue_full';
    if (!this.shared || !this.mustAsk(entry)) return this.place(entry, now);
    this.hold(entry, 'redis');
    this.claim(entry, entry.unattended || this.pools.maxDepth > 0);
    return undefined;
  }

  /** Whether it takes Redis to know if the entry waits. If others are asking, it keeps behind them. */
  private mustAsk({ pool, job }: QueueEntry): boolean {
    if (this.shared?.isDown || this.paused || this.pools.isFull) return false;
    const hasPlace = pool.depth < this.pools.maxDepth;
    if (job && pool.putBack > 0 && !hasPlace) return false;
    return (pool.running < pool.limit && !pool.room?.size) || pool.asking > 0;
  }

  private place(entry: QueueEntry, now: number): Refusal | undefined {
    const { pool } = entry;
    if (this.shared?.isDown && this.settings.onStoreError === 'deny' && !entry.unattended) {
      return 'store_unavailable';
    }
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
  private hasSlot({ running, limit }: SlotPool): boolean {
    if (this.paused) return false;
    if (!this.shared) return running < limit;
    const { onStoreError } = this.settings;
    if (!this.shared.isDown || onStoreError === 'deny') return false;
    return onStoreError === 'allow' || running < limit;
  }

  private seat(entry: QueueEntry, now: number, inFront: boolean): void {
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
    if (!this.paused) this.claim(entry, true);
    job?.admitted();
  }

  private fill(pool: SlotPool, now: number): void {
    while (this.hasSlot(pool)) {
      const entry = pool.room?.takeTurn(now, this.slots.drainRate.meanRunMs);
      if (!entry) return;
      this.startUnlessOverdue(entry, now);
    }
  }

  private fillAll(): void {
    const now = this.environment.clock.now();
    for (const pool of this.pools.crowded) this.fill(pool, now);
    this.idle.check();
  }

  /** The wait limit's timer is late whenever the event loop is. */
  private startUnlessOverdue(entry: QueueEntry, now: number): void {
    if (entry.line && this.waitLimit.dueAt(entry) <= now) this.evict(entry, 'queue_timeout');
    else this.resume(entry, now);
  }

  private resume(entry: QueueEntry, now: number): void {
    this.unhold(entry);
    entry.call.trace?.waited(this.identity.name, now - entry.arrivedAt);
    this.run(entry, now);
  }

  private run(entry: QueueEntry, now: number): void {
    if (this.shared?.isDown && !entry.lender) this.shared.seize(this.claim(entry, true));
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

  private hold(entry: QueueEntry, awaits: QueueEntry['awaits']): void {
    entry.context ??= new AsyncResource('BreakwaterQueue');
    entry.awaits = awaits;
    this.count(entry, 1);
  }

  private unhold(entry: QueueEntry): void {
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

  private claim(entry: QueueEntry, mayWait: boolean): Claim<QueueEntry> | undefined {
    const { pool, placement } = entry;
    return (entry.claim ??= this.shared?.claim(entry, pool, mayWait && placement.priority));
  }

  private dropClaim(entry: QueueEntry): void {
    if (entry.claim) this.shared?.release(entry.claim);
    entry.claim = undefined;
  }

  private readonly cancelled = (entry: QueueEntry, reason: unknown): void => {
    if (!entry.awaits) return;
    this.counts.cancelled++;
    this.leave(entry);
    entry.done.reject(reason);
  };

  private leave(entry: QueueEntry): void {
    this.unhold(entry);
    this.dropClaim(entry);
    this.pools.leave(entry.pool);
    this.idle.check();
  }

  private settle(entry: QueueEntry, code: Refusal | undefined): void {
    if (!code) return;
    this.leave(entry);
    entry.done.reject(this.refuse(code, entry.pool));
  }

  private refuse(code: Refusal, pool?: SlotPool): ResilienceError {
    this.counts.refused++;
    return this.refusal(code, pool);
  }

  private evict(entry: QueueEntry, code: Eviction): void {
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
