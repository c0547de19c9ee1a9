import type { RedisConnection } from '../../../../redis/redis-connection.js';
import { LATEST } from '../../algorithms/algorithm.js';
import type { Charge, ChargeHolder } from '../../charge.js';
import type { RateLimitDecision } from '../../rate-limit.options.js';
import { capacityOf } from '../../rate-limit.settings.js';
import { KeyTable } from '../memory/key-table.js';
import type { MemoryQuotas } from '../memory/memory-store.js';
import type { Change } from './journal.js';

/** A provider's window this short can be sat out, so it is assumed to have been full. */
const SHORT_WINDOW_MS = 5000;
/** A client who is refused only for want of a share may pass as soon as Redis is back. */
const RETRY_AFTER_MS = 1000;

interface SharedQuotas {
  readonly isLedger: boolean;
  post(charge: Charge, change: Change): void;
}

/**
 * One policy's quotas while Redis is down. Under a ledger or a provider's limit, the instance takes
 * its share of what it last saw left, and owes Redis what it spends. Any other limit it counts alone.
 */
export class StandIn implements ChargeHolder {
  /** For each key, `amount` is what Redis said was in use at the time `mark`, plus what came since. */
  private readonly seen: KeyTable<never>;
  private isClosed = false;

  constructor(
    readonly local: MemoryQuotas,
    private readonly shared: SharedQuotas,
    private readonly redis: RedisConnection,
    maxKeys: number,
  ) {
    this.seen = new KeyTable(redis.clock, maxKeys);
  }

  /** Redis's answer replaces whatever an earlier outage left. */
  remember(charge: Charge, { used, resetMs }: RateLimitDecision, isBlocked: boolean): void {
    if (this.isClosed || (!this.shared.isLedger && !charge.settings.paces)) return;
    this.local.forget(charge.key);
    const now = this.redis.clock.now();
    const seen = this.seen.open(charge.key, now);
    const endsAtReset = charge.settings.algorithm === 'fixed-window' && !isBlocked;
    seen.amount = used;
    seen.mark = now;
    seen.expiresAt = used === 0 ? 0 : now + (endsAtReset ? resetMs : this.msUntilAllBack(charge));
    this.seen.save(now);
  }

  /** Cuts the charge's limit to this instance's share, before it is put to the local quotas. */
  prepare(charge: Charge): void {
    if (!this.isShared(charge)) return;
    const { settings, turn, limit } = charge;
    const { fleetSize } = this.redis.presence;
    const { lostAt, clock } = this.redis;
    const now = clock.now();
    // A newcomer cannot know how many others call the provider, so it takes the least: one permit.
    charge.portion = fleetSize ? 1 / fleetSize : turn?.isOutbound ? 0 : 1;
    if (charge.portion < 1) charge.refusalBlocks = false;
    if (turn?.isOutbound && settings.windowMs <= SHORT_WINDOW_MS && charge.portion < 1) {
      const permits = settings.algorithm === 'leaky-bucket' ? charge.rate : charge.capacity;
      if (lostAt !== undefined) this.local.seed(charge, permits, now - lostAt - turn.lagMs);
      return;
    }
    const seen = this.seen.open(charge.key, now);
    if (seen.amount === 0) return;
    const left = Math.max(0, capacityOf(settings, limit) - seen.amount);
    const isFixed = settings.algorithm === 'fixed-window';
    const spentAt = isFixed ? seen.expiresAt - settings.windowMs : seen.mark;
    this.local.seed(charge, charge.capacity - Math.floor(left * charge.portion), now - spentAt);
  }

  /** The charge was admitted without Redis, which is owed it. */
  hold(charge: Charge): void {
    if (!this.isShared(charge)) return;
    charge.hold(this, this.local.now(), charge.delayMs);
    this.owe(charge, charge.cost);
  }

  /** Makes a local decision tell of the whole quota, as far as that is known. */
  describe({ key, decision, turn, settings, limit, cost }: Charge): void {
    if (!decision || !this.shared.isLedger) return;
    decision.used = this.seen.open(key, this.redis.clock.now()).amount;
    const wouldFit = decision.used + Math.max(1, cost) <= capacityOf(settings, limit);
    if (decision.allowed || turn || !wouldFit || this.local.isBlocked(key)) return;
    decision.retryAfterMs = Math.min(decision.retryAfterMs, RETRY_AFTER_MS);
    decision.resetMs = Math.min(decision.resetMs, RETRY_AFTER_MS);
  }

  /** Counts a change to a charge that Redis holds, and has not heard of. */
  note(held: Charge, permits: number): void {
    const charge = held.copy();
    charge.chargedAt = LATEST;
    this.prepare(charge);
    this.local.correct(charge, permits);
    if (this.isShared(charge)) this.count(charge, permits);
  }

  now(): number {
    return this.local.now();
  }

  correct(charge: Charge, permits: number): void {
    this.local.correct(charge, permits);
    this.owe(charge, permits);
  }

  confirm(charge: Charge): void {
    this.local.confirm(charge);
  }

  forget(key: string): void {
    this.seen.delete(key, this.redis.clock.now());
  }

  close(): void {
    this.isClosed = true;
    this.seen.clear();
    this.local.close();
  }

  /** Counts permits as spent or refunded, and has the journal tell Redis. */
  owe(charge: Charge, permits: number): void {
    if (permits === 0) return;
    const isRefund = permits < 0 && charge.chargedAt !== LATEST;
    const ageMs = isRefund ? this.local.now() - charge.chargedAt : 0;
    this.count(charge, permits);
    this.shared.post(charge, { permits, at: this.redis.deadline(-ageMs) });
  }

  private isShared({ turn }: Charge): boolean {
    return this.shared.isLedger || turn?.isOutbound === true;
  }

  private count(charge: Charge, permits: number): void {
    const now = this.redis.clock.now();
    const seen = this.seen.open(charge.key, now);
    if (seen.expiresAt === 0)
      [seen.mark, seen.expiresAt] = [now, now + this.msUntilAllBack(charge)];
    seen.amount = Math.max(0, seen.amount + permits);
    this.seen.save(now);
  }

  private msUntilAllBack({ calendar, refillMs }: Charge): number {
    const date = this.redis.deadline(0);
    return calendar ? calendar.periodAt(date).end - date : refillMs;
  }
}
