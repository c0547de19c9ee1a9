import type { Clock } from '../../../../core/clock.js';
import { LATEST, type Algorithm } from '../../algorithms/algorithm.js';
import { ALGORITHMS } from '../../algorithms/algorithms.js';
import type { Adjustment, Charge, ChargeHolder } from '../../charge.js';
import type { RateLimitDecision } from '../../rate-limit.options.js';
import { capacityOf, type RateLimitSettings } from '../../rate-limit.settings.js';
import { Rank, type Entry } from './entry.js';
import { KeyTable } from './key-table.js';

type Quota = Entry<number[]>;

/** One policy's quotas in this process. Its twin in Redis is stores/redis/quotas.lua.ts. */
export class MemoryQuotas implements ChargeHolder {
  private readonly algorithm: Algorithm;
  private readonly table: KeyTable<number[]>;
  /** Charges that were kept when their call ended: only these start a block. */
  private confirmed: KeyTable<number[]> | undefined;
  // Of the open quota, between `measure` and `conclude`.
  private used = 0;
  private waitMs = 0;

  constructor(
    private readonly settings: RateLimitSettings,
    private readonly clock: Clock,
    maxKeys: number,
  ) {
    this.algorithm = ALGORITHMS[settings.algorithm].inMemory(settings.windowMs);
    this.table = new KeyTable(clock, maxKeys);
  }

  /** Whether the charge fits. A refusal may start a block. `finish` must come next. */
  check({ key, limit, cost, refusalBlocks }: Charge, now: number): boolean {
    const quota = this.table.open(key, now);
    const waitMs = this.measure(quota, now, limit, cost);
    if (waitMs > 0 && refusalBlocks && this.canFit(limit, cost))
      this.startBlock(quota, now, waitMs);
    return waitMs === 0 && quota.blockedUntil <= now;
  }

  /** Gives the checked charge its decision. With `spend`, it is spent if it fits. */
  finish(charge: Charge, now: number, spend: boolean): void {
    const { limit, cost } = charge;
    const quota = this.table.entry;
    if (spend && cost > 0 && this.waitMs === 0 && quota.blockedUntil <= now) {
      charge.hold(this, now, this.algorithm.take(quota, now, limit, cost));
      this.used += cost;
    }
    charge.decision = this.conclude(quota, now, limit);
  }

  release({ key, limit, cost, chargedAt }: Charge): void {
    this.refund(this.table, key, limit, cost, chargedAt);
  }

  confirm({ key, limit, cost }: Charge): void {
    const now = this.now();
    this.confirmed ??= new KeyTable(this.clock, this.table.maxKeys);
    const tally = this.confirmed.open(key, now);
    const used = this.algorithm.used(tally, now, limit) + cost;
    this.algorithm.take(tally, now, limit, cost);
    this.confirmed.save(now);
    if (used + cost <= capacityOf(this.settings, limit)) return;
    this.startBlock(this.table.open(key, now), now, 0);
    this.table.save(now);
  }

  /** Makes the change, then says whether a call of cost 1 would pass. */
  adjust({ key, limit }: Charge, { action, amount }: Adjustment): RateLimitDecision {
    const now = this.now();
    for (const table of this.confirmed ? [this.table, this.confirmed] : [this.table]) {
      if (action === 'reset') table.delete(key, now);
      if (action === 'refund') this.refund(table, key, limit, amount, LATEST);
    }
    const quota = this.table.open(key, now);
    if (action === 'block') quota.blockedUntil = Math.max(quota.blockedUntil, now + amount);
    this.measure(quota, now, limit, 1);
    return this.conclude(quota, now, limit);
  }

  clear(): void {
    this.table.clear();
    this.confirmed?.clear();
  }

  now(): number {
    return Math.floor(this.clock.now());
  }

  private canFit(limit: number, cost: number): boolean {
    return limit > 0 && cost <= capacityOf(this.settings, limit);
  }

  /** Finds the open quota's use, and the time until `cost` fits in it. */
  private measure(quota: Quota, now: number, limit: number, cost: number): number {
    const used = (this.used = this.algorithm.used(quota, now, limit));
    if (!this.canFit(limit, cost)) return (this.waitMs = this.settings.windowMs);
    const target = capacityOf(this.settings, limit) - cost;
    const fits = cost === 0 || used <= target;
    return (this.waitMs = fits ? 0 : this.algorithm.msUntil(quota, now, limit, target));
  }

  /** It lasts until the call fits, or a retry in between would start another. */
  private startBlock(quota: Quota, now: number, waitMs: number): void {
    if (quota.blockedUntil > now) return;
    quota.blockedUntil = now + Math.max(this.settings.blockMs, waitMs);
  }

  private refund(
    table: KeyTable<number[]>,
    key: string,
    limit: number,
    cost: number,
    chargedAt: number,
  ): void {
    const now = this.now();
    const quota = table.open(key, now);
    this.algorithm.used(quota, now, limit);
    if (limit > 0) this.algorithm.refund(quota, now, limit, cost, chargedAt);
    table.save(now);
  }

  /** Saves the open quota and describes it. */
  private conclude(quota: Quota, now: number, limit: number): RateLimitDecision {
    const { used } = this;
    let { waitMs } = this;
    let remaining = 0;
    let resetMs = 0;
    if (quota.blockedUntil > now) {
      resetMs = waitMs = Math.max(waitMs, quota.blockedUntil - now);
    } else {
      remaining = Math.max(0, capacityOf(this.settings, limit) - used);
      if (used > 0) resetMs = this.algorithm.msUntil(quota, now, limit, used - 1);
    }
    quota.rank = waitMs > 0 ? Rank.refused : remaining === 0 ? Rank.exhausted : Rank.idle;
    this.table.save(now);
    return { allowed: waitMs === 0, limit, remaining, resetMs, retryAfterMs: waitMs };
  }
}

/** Spends from every quota, or from none. */
export function takeInMemory(charges: readonly Charge[]): void {
  const now = charges[0]?.policy.memory.now() ?? 0;
  let admitted = true;
  for (const charge of charges) {
    const { memory, settings } = charge.policy;
    if (!memory.check(charge, now) && !settings.shadow) admitted = false;
  }
  for (const charge of charges) charge.policy.memory.finish(charge, now, admitted);
}
