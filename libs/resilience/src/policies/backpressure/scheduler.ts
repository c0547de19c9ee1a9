import type { Hold, Next, StreamWatcher } from '../../core/calls/call.js';
import type { Environment } from '../../core/environment.js';
import {
  isRefusal,
  OverloadedError,
  StoreUnavailableError,
  type ResilienceError,
} from '../../core/errors.js';
import { LinkedList } from '../../core/linked-list.js';
import type { PolicyIdentity } from '../../core/policy.js';
import type { PriorityLevel } from '../../core/priority.js';
import { AdaptiveConcurrency } from './adaptive/adaptive-concurrency.js';
import type { QueueSettings } from './backpressure.settings.js';
import { drainTimeMs } from './drain-rate.js';
import { abandonedWorkEnded, outcomeOfError, QueueCounters, type RunOutcome } from './outcome.js';
import { QueueEntry, type Eviction, type SlotPool } from './queue-entry.js';
import type { QueueCounts, QueueStats } from './queue.js';
import { SlotPools } from './slot-pools.js';
import { Slots } from './slots.js';
import { WaitLimits } from './waiting/wait-limits.js';
import { Waiters } from './waiting/waiters.js';

export type Refusal = Eviction | 'queue_full';

/** An Observable cannot be held back, so only a few may go on without their caller's slot. */
const MOST_FEEDS = 4;

/**
 * Takes each entry of an in-process queue from its arrival to its one outcome. A call that is made
 * inside another takes a free slot, or else borrows its caller's, unless it is recursive.
 */
export class Scheduler {
  readonly counts = new QueueCounters();
  protected readonly pools: SlotPools;
  protected paused = false;
  protected readonly waiters: Waiters;
  private readonly slots = new Slots();
  private readonly limits: WaitLimits;
  private closed = false;

  constructor(
    private readonly identity: PolicyIdentity,
    protected settings: QueueSettings,
    protected readonly environment: Environment,
  ) {
    const { clock } = environment;
    this.pools = new SlotPools(settings, environment.settings.maxKeys);
    this.limits = new WaitLimits(settings, this.slots.drainRate);
    this.waiters = new Waiters(this.pools, clock, this.rejoin.bind(this), this.expire.bind(this));
    this.setLimit();
  }

  get concurrency(): number {
    return this.settings.concurrencyOf ? 0 : this.pools.unkeyed.limit;
  }

  /** A paused queue's waiters would never run out. */
  get busy(): boolean {
    return this.slots.running > 0 || (!this.paused && this.waiters.areWorthDraining);
  }

  /** Gives the entry a slot or a place in line, or throws its refusal. `run` must follow. */
  admit(entry: QueueEntry, delayMs = 0): void {
    const pool = this.pools.enter(entry.placement);
    if (!pool) throw this.refuse('queue_full');
    entry.pool = pool;
    const now = (entry.arrivedAt = this.environment.clock.now());
    const { adaptive } = this.slots;
    adaptive?.arrived(entry.budgetMs, now);
    if (adaptive) pool.limit = adaptive.limitAt(now);
    // The call may have brought a higher limit.
    if (adaptive ?? entry.placement.concurrency) this.fill(pool, now);
    const code = delayMs > 0 ? this.admitForLater(entry, delayMs) : this.route(entry, now);
    if (!code) return;
    this.leave(entry);
    throw this.refuse(code, pool);
  }

  /** The refusal that any caller of this priority would get now, in a queue with no keys or tenants. */
  refusalAhead(priority: PriorityLevel): ResilienceError | undefined {
    const pool = this.pools.unkeyed;
    const hasNoSlot = pool.running >= pool.limit || Boolean(pool.room?.size);
    const isFull = hasNoSlot && pool.depth >= this.pools.maxDepth;
    if (!isFull || pool.room?.victimFor({ priority, tenant: '' }, false)) return undefined;
    return this.refuse('queue_full', pool);
  }

  /** Runs an admitted entry in its turn. The slot stays taken until the work has really ended. */
  async run(entry: QueueEntry, next: Next): Promise<unknown> {
    const { call, pool } = entry;
    if (entry.turn) await this.waitForTurn(entry);
    const hold = call.hold(pool, entry);
    const isLoan = entry.lender !== undefined;
    if (isLoan) call.watch(this.loanWatcher(entry));
    let outcome: RunOutcome = 'completed';
    // A refusal says nothing about how long the work takes.
    let isSample = !isLoan;
    try {
      return await next(call);
    } catch (error) {
      outcome = outcomeOfError(call, error);
      isSample &&= !isRefusal(error);
      throw error;
    } finally {
      if (!entry.isPutBack) this.counts.add(outcome);
      const finish = this.finish.bind(this, entry, hold, isSample ? outcome : undefined);
      if (call.abandoned) void abandonedWorkEnded(call).then(finish);
      else finish();
    }
  }

  /** Lets others have a running entry's slot. */
  private stepOut(entry: QueueEntry, now = this.environment.clock.now()): void {
    if (!entry.hasSlot) return;
    const lender = this.slots.giveBack(entry);
    this.freed?.(entry);
    if (lender?.nextBorrowers?.first) this.resume(lender.nextBorrowers.first, now);
    this.fill(entry.pool, now);
    // Nested calls that were not awaited now wait like any other.
    for (let next = entry.nextBorrowers?.first; next; next = entry.nextBorrowers?.first) {
      this.waiters.remove(next);
      next.lender = undefined;
      next.arrivedAt = now;
      this.settle(next, this.route(next, now));
    }
  }

  /** Waits for a slot for a stream that has stepped out. It has begun, so it waits past `maxDepth`. */
  private async stepBack(entry: QueueEntry): Promise<void> {
    if (entry.hasSlot) return;
    const now = (entry.arrivedAt = this.environment.clock.now());
    entry.hasBegun = entry.unattended = true;
    entry.lender = this.lenderOf(entry);
    const code = entry.lender ? this.borrow(entry, entry.lender, now) : this.route(entry, now);
    if (code) throw this.refusal(code, entry.pool);
    if (entry.turn) await this.waitForTurn(entry);
  }

  /** Queues the next run of a job that is still running. It is never refused. */
  putBack(entry: QueueEntry, running: QueueEntry, delayMs: number): void {
    running.isPutBack = true;
    entry.pool = running.pool;
    entry.pool.entries++;
    // A key with one slot runs its jobs in order.
    if (this.settings.key && entry.pool.limit === 1) this.slots.keepTurn(entry, running);
    this.delay(entry, delayMs);
    if (this.closed) this.evict(entry, 'shutting_down');
  }

  update(settings: QueueSettings): void {
    this.settings = this.pools.settings = this.limits.settings = settings;
    this.setLimit();
    for (const entry of this.pools.waiters()) this.watchDeadline(entry);
    this.fillAll();
  }

  setPaused(paused: boolean): void {
    this.paused = paused;
    this.fillAll();
  }

  stats(): QueueStats {
    const { pools, slots } = this;
    const { maxDepth, key, shared } = this.settings;
    const now = this.environment.clock.now();
    const { oldest, ...backlog } = pools.backlog(now);
    return {
      name: this.identity.name,
      durable: false,
      shared,
      paused: this.paused,
      ...backlog,
      running: slots.running,
      oldestAgeMs: Math.round(now - oldest),
      concurrency: this.concurrency,
      maxDepth,
      stalledMs: Math.round(now - Math.max(oldest, slots.lastStartAt)),
      meanRunMs: slots.drainRate.meanRunMs,
      ...(key && { keys: pools.keys }),
      ...this.counts.snapshot(),
    };
  }

  start?(): void;

  /** Callers who wait in a paused queue would hold the app open to no end. */
  drain(): void {
    const callers = this.paused ? [...this.pools.waiters()].filter(({ job }) => !job) : [];
    for (const entry of callers) this.evict(entry, 'shutting_down');
  }

  close(): Promise<void> {
    this.closed = true;
    for (const entry of [...this.pools.waiters(), ...this.waiters.delays.items()]) {
      this.evict(entry, 'shutting_down');
    }
    return Promise.resolve();
  }

  /** The entry no longer has a slot. */
  protected freed?(entry: QueueEntry): void;

  private async waitForTurn(entry: QueueEntry): Promise<void> {
    const { turn, call } = entry;
    const stopListening = call.onCancel((reason) => {
      if (!entry.awaits) return;
      if (entry.line) entry.pool.room?.noteGiveUp(entry, this.environment.clock.now());
      this.turnAway(entry, 'cancelled', reason);
    });
    const hurry = (): void => {
      if (!entry.awaits || entry.hasBegun) return;
      this.waiters.attend(entry);
      if (entry.line) this.watchDeadline(entry);
    };
    try {
      await (turn && call.patient ? call.patient.waitFor(turn.promise, hurry) : turn?.promise);
    } finally {
      entry.turn = undefined;
      stopListening();
    }
  }

  private finish(entry: QueueEntry, hold: Hold, sample: RunOutcome | undefined): void {
    hold.release();
    const now = this.environment.clock.now();
    if (sample) this.slots.measure(entry, sample, now);
    if (entry.call.isCancelled && entry.hasMostlyWaited(now))
      entry.pool.room?.noteGiveUp(entry, now);
    this.stepOut(entry, now);
    this.leave(entry);
  }

  /** A stream's reader is often its lender, whose next call would otherwise wait for ever. */
  private loanWatcher(entry: QueueEntry): StreamWatcher {
    return {
      paused: () => {
        if (entry.lender) this.stepOut(entry);
      },
      gave: () => {
        if (entry.lender && entry.lender.feeds++ < MOST_FEEDS) this.stepOut(entry);
      },
      resumed: () => this.stepBack(entry),
    };
  }

  private setLimit(): void {
    const { concurrency, concurrencyOf } = this.settings;
    const { slots, pools } = this;
    if (concurrency === 'adaptive')
      pools.setLimit(
        (slots.adaptive ??= new AdaptiveConcurrency()).limitAt(this.environment.clock.now()),
      );
    else {
      slots.adaptive = undefined;
      if (!concurrencyOf) pools.setLimit(concurrency);
    }
  }

  private route(entry: QueueEntry, now: number): Refusal | undefined {
    if (this.closed) return 'shutting_down';
    entry.lender = this.lenderOf(entry);
    return entry.pool.limit === 0 && !entry.lender ? 'queue_full' : this.seekSlot(entry, now);
  }

  /** Recursion gets no loan, or each call that starts the next would add one more to the slot. */
  private lenderOf(entry: QueueEntry): QueueEntry | undefined {
    const caller = entry.outerHolds?.find(entry.pool, QueueEntry);
    if (!caller?.hasSlot) return undefined;
    if (!caller.lineage.includes(entry.method)) return caller;
    entry.caller = caller;
    return undefined;
  }

  private borrow(entry: QueueEntry, lender: QueueEntry, now: number): Refusal | undefined {
    if (!lender.borrower) this.grant(entry, now);
    else if (this.pools.isFull) return 'queue_full';
    else {
      (lender.nextBorrowers ??= new LinkedList()).push(entry);
      this.waiters.add(entry, 'loan');
    }
    return undefined;
  }

  protected seekSlot(entry: QueueEntry, now: number): Refusal | undefined {
    const { pool } = entry;
    const hasSlot = this.hasSlot(pool) && !pool.room?.size;
    if (!hasSlot && entry.lender?.hasSlot) return this.borrow(entry, entry.lender, now);
    entry.lender = undefined;
    if (!hasSlot) pool.room?.noteDemand(entry.placement);
    if (!hasSlot && this.limits.isDoomed(entry)) return 'queue_timeout';
    // A job may come back from a free slot, so it needs a place while others are coming back.
    const needsPlace = !hasSlot || (entry.job && (pool.delayed > 0 || this.pools.isFull));
    const place = !needsPlace || this.pools.placeFor(entry);
    if (!place) return 'queue_full';
    if (hasSlot) this.grant(entry, now);
    else this.seat(entry, now, entry.hasBegun);
    if (place !== true) this.evict(place, 'dropped');
    return undefined;
  }

  /** Whether this instance can give a slot by itself. */
  protected hasSlot({ running, limit }: SlotPool): boolean {
    return !this.paused && running < limit;
  }

  protected seat(entry: QueueEntry, now: number, inFront: boolean): void {
    const { pool, job, unattended, placement } = entry;
    const wouldNotLeave = unattended || job !== undefined || placement.priority === 'critical';
    entry.inOrder = wouldNotLeave || entry.isAdmitted || this.keepsOrder(pool);
    this.pools.roomOf(pool).add(entry, now, inFront);
    this.waiters.add(entry, 'slot');
    this.watchDeadline(entry, now);
    job?.admitted();
  }

  /** Whether its settings promise that nobody is passed, however long the line. */
  private keepsOrder({ limit }: SlotPool): boolean {
    const { shared, maxWaitMs } = this.settings;
    return (limit === 1 && !this.slots.adaptive) || shared || maxWaitMs === undefined;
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
  }

  /** The deadlines' timer is late whenever the event loop is. */
  protected startUnlessOverdue(entry: QueueEntry, now: number): void {
    if (entry.line && this.limits.endOf(entry, now) <= now) this.evictOverdue(entry);
    else this.resume(entry, now);
  }

  private resume(entry: QueueEntry, now: number): void {
    this.waiters.remove(entry);
    entry.call.trace?.waited(this.identity.name, now - entry.arrivedAt);
    this.grant(entry, now);
  }

  protected grant(entry: QueueEntry, now: number): void {
    entry.caller = undefined;
    this.slots.take(entry, now);
    entry.job?.admitted();
    entry.turn?.resolve();
  }

  private watchDeadline(entry: QueueEntry, now = this.environment.clock.now()): void {
    this.waiters.setDeadline(entry, this.limits.endOf(entry, now));
  }

  /** A recursive call's deadline moves when its caller ends. */
  private expire(entry: QueueEntry): void {
    const now = this.environment.clock.now();
    if (this.limits.endOf(entry, now) > now) this.watchDeadline(entry, now);
    else this.evictOverdue(entry);
  }

  private evictOverdue(entry: QueueEntry): void {
    const { pool, placement } = entry;
    if (placement.step !== undefined)
      pool.room?.noteOverdue(placement, this.environment.clock.now());
    this.evict(entry, 'queue_timeout');
  }

  private admitForLater(entry: QueueEntry, delayMs: number): Refusal | undefined {
    if (this.closed) return 'shutting_down';
    const place = entry.pool.limit > 0 && this.pools.placeFor(entry);
    if (!place) return 'queue_full';
    this.delay(entry, delayMs);
    entry.job?.admitted();
    if (place !== true) this.evict(place, 'dropped');
    return undefined;
  }

  private delay(entry: QueueEntry, delayMs: number): void {
    const now = this.environment.clock.now();
    this.pools.roomOf(entry.pool);
    this.waiters.add(entry, 'time');
    this.waiters.delays.set(entry, Math.min(now + delayMs, this.limits.endOf(entry, now)));
  }

  /** A job whose time has come joins the line like a newcomer, unless it has kept its turn. */
  private rejoin(entry: QueueEntry): void {
    const now = (entry.arrivedAt = this.environment.clock.now());
    const isNext = this.slots.endTurn(entry);
    this.waiters.remove(entry);
    if (this.paused) this.freed?.(entry);
    this.seat(entry, now, isNext);
    if (isNext && !this.paused) this.startUnlessOverdue(entry, now);
    this.fill(entry.pool, now);
  }

  protected leave(entry: QueueEntry): void {
    this.waiters.remove(entry);
    if (this.slots.endTurn(entry) && !this.closed)
      this.fill(entry.pool, this.environment.clock.now());
    this.pools.leave(entry.pool);
  }

  /** Refuses an entry that has waited to hear whether there is room. */
  protected settle(entry: QueueEntry, code: Refusal | undefined): void {
    if (!code) return;
    this.waiters.remove(entry);
    this.turnAway(entry, 'refused', this.refusal(code, entry.pool));
  }

  private refuse(code: Refusal, pool?: SlotPool): ResilienceError {
    this.counts.add('refused');
    return this.refusal(code, pool);
  }

  protected evict(entry: QueueEntry, code: Eviction): void {
    entry.eviction = code;
    this.waiters.remove(entry);
    const count = code === 'queue_timeout' ? 'expired' : 'dropped';
    this.turnAway(entry, count, this.refusal(code, entry.pool));
  }

  private turnAway(entry: QueueEntry, count: keyof QueueCounts, error: unknown): void {
    this.waiters.remove(entry);
    entry.turn?.reject(error);
    // One that has begun is counted, and leaves, when its run ends.
    if (entry.hasBegun) return;
    this.counts.add(count);
    this.leave(entry);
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
