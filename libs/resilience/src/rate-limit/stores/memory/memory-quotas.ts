import type { Clock } from '../../../common/clock.js';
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

  constructor(
    private readonly settings: RateLimitSettings,
    private readonly clock: Clock,
    maxKeys: number,
  ) {
    this.algorithm = new ALGORITHMS[settings.algorithm].InMemory(settings.windowMs);
    this.table = new KeyTable(clock, maxKeys);
  }

  /** Decides the charge. A refusal may start a block; permits are spent only with `spend`. */
  decide(charge: Charge, now: number, spend: boolean): RateLimitDecision {
    const { limit, cost } = charge;
    const quota = this.table.open(charge.key, now);
    let used = this.algorithm.used(quota, now, limit);
    const waitMs = this.waitMs(quota, now, limit, used, cost);
    if (waitMs > 0) {
      if (charge.refusalBlocks && this.canFit(limit, cost)) this.startBlock(quota, now, waitMs);
    } else if (spend && cost > 0 && quota.blockedUntil <= now) {
      charge.hold(this, now, this.algorithm.take(quota, now, limit, cost));
      used += cost;
    }
    return (charge.decision = this.conclude(quota, now, limit, used, waitMs));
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
    const used = this.algorithm.used(quota, now, limit);
    return this.conclude(quota, now, limit, used, this.waitMs(quota, now, limit, used, 1));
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

  private waitMs(quota: Quota, now: number, limit: number, used: number, cost: number): number {
    if (!this.canFit(limit, cost)) return this.settings.windowMs;
    const target = capacityOf(this.settings, limit) - cost;
    return cost === 0 || used <= target ? 0 : this.algorithm.msUntil(quota, now, limit, target);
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
  private conclude(
    quota: Quota,
    now: number,
    limit: number,
    used: number,
    waitMs: number,
  ): RateLimitDecision {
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
  const [first] = charges;
  if (!first) return;
  const now = first.policy.memory.now();
  let admitted = true;
  for (const charge of charges) {
    const { memory, settings } = charge.policy;
    if (charge === first) continue;
    if (!memory.decide(charge, now, false).allowed && !settings.shadow) admitted = false;
  }
  first.policy.memory.decide(first, now, admitted);
  if (!admitted || first.refuses) return;
  for (const charge of charges) {
    if (charge !== first) charge.policy.memory.decide(charge, now, true);
  }
}
