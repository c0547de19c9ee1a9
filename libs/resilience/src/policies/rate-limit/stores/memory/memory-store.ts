import type { Clock } from '../../../../core/clock.js';
import { LATEST, type Algorithm, type Usage } from '../../algorithms/algorithm.js';
import { algorithmOf } from '../../algorithms/algorithms.js';
import {
  LEAKY_LEAD_MS,
  type Adjustment,
  type Charge,
  type ChargeHolder,
  type Quotas,
  type QuotaStore,
  type Turn,
} from '../../charge.js';
import type { RateLimitSettings } from '../../rate-limit.settings.js';
import { KeyTable } from './key-table.js';
import { Lines } from './lines.js';
import { Rank, type Entry } from './records.js';

type Table = KeyTable<Usage['extra']>;
type Quota = Entry<Usage['extra']>;

// eslint-disable-next-line @typescript-eslint/no-unsafe-class-instance-assignment -- this store opened them
const ownQuotas = ({ policy }: Charge): MemoryQuotas => policy.quotas as MemoryQuotas;

export class MemoryStore implements QuotaStore {
  readonly isLocal = true;

  constructor(
    readonly clock: Clock,
    private readonly maxKeys: number,
    /** Finds a charge's quotas, which are a stand-in when the policy's own are in Redis. */
    private readonly quotasOf = ownQuotas,
  ) {}

  open(_name: string, settings: RateLimitSettings): MemoryQuotas {
    const { clock } = this;
    const date = clock.date.bind(clock);
    const byDate = { now: date, date, setTimer: clock.setTimer.bind(clock) };
    return new MemoryQuotas(settings, settings.calendar ? byDate : clock, this.maxKeys);
  }

  take(charges: readonly Charge[]): undefined {
    const now = Math.floor(this.clock.now());
    let admitted = true;
    for (let index = 0; index < charges.length; index++) {
      const charge = charges[index] as Charge;
      if (!this.quotasOf(charge).check(charge, now) && !charge.settings.shadow) admitted = false;
    }
    for (let index = 0; index < charges.length; index++) {
      const charge = charges[index] as Charge;
      this.quotasOf(charge).finish(charge, admitted);
    }
  }
}

/** One policy's quotas in this process. Its twin in Redis is stores/redis/quotas.lua.ts. */
export class MemoryQuotas implements Quotas, ChargeHolder {
  private readonly algorithm: Algorithm;
  private readonly table: Table;
  private readonly lines = new Lines();
  /** Charges that were kept when their call ended: only these start a block. */
  private confirmed: Table | undefined;
  // Of the open quota, from `measure` until `conclude`.
  private time = 0;
  private used = 0;
  private waitMs = 0;

  constructor(
    settings: RateLimitSettings,
    private readonly clock: Clock,
    maxKeys: number,
  ) {
    this.algorithm = algorithmOf(settings);
    this.table = new KeyTable(clock, maxKeys);
  }

  now(): number {
    return Math.floor(this.clock.now());
  }

  /** Whether the charge fits. A refusal may start a block. `finish` must come next. */
  check(charge: Charge, storeTime: number): boolean {
    const { turn } = charge;
    const now = charge.settings.calendar ? this.now() : storeTime;
    const quota = this.table.open(charge.key, now);
    this.measure(quota, now, charge, charge.cost);
    if (turn && charge.canEverFit) this.measureTurn(quota, now, charge, turn);
    else if (this.waitMs > 0 && charge.refusalBlocks && charge.canEverFit)
      this.startBlock(quota, now, charge, this.waitMs);
    return this.waitMs === 0 && quota.blockedUntil <= now;
  }

  /** Gives the checked charge its decision. With `spend`, it is spent if it fits. */
  finish(charge: Charge, spend: boolean): void {
    const { cost, turn } = charge;
    const { time: now } = this;
    const quota = this.table.entry;
    const spends = spend && this.waitMs === 0 && quota.blockedUntil <= now;
    if (spends) {
      const from = turn ? now + turn.lagMs : now;
      charge.hold(this, now, cost && this.algorithm.take(quota, now, charge.rate, cost, from));
      this.used += cost;
    }
    this.conclude(quota, charge);
    if (!turn) return;
    if (!spends && turn.joins && charge.canEverFit && charge.retryAfterMs <= turn.patienceMs) {
      turn.localTicket = this.lines.join(charge.key, turn.localTicket, cost);
    } else {
      this.leaveLine(charge);
    }
  }

  leaveLine({ key, turn }: Charge): void {
    if (turn?.localTicket) this.lines.leave(key, turn.localTicket);
  }

  stillRefuses(charge: Charge): boolean {
    const now = this.now();
    const quota = this.table.open(charge.key, now);
    this.measure(quota, now, charge, charge.cost);
    const isBlocked = quota.blockedUntil > now;
    this.conclude(quota, charge);
    return isBlocked || (this.waitMs > 0 && !charge.refusalBlocks);
  }

  correct(charge: Charge, permits: number): void {
    this.change(this.table, charge, permits, charge.chargedAt);
  }

  confirm(charge: Charge): void {
    this.confirmed ??= new KeyTable(this.clock, this.table.maxKeys);
    if (this.change(this.confirmed, charge, charge.cost) + charge.cost <= charge.capacity) return;
    const now = this.now();
    this.startBlock(this.table.open(charge.key, now), now, charge, 0);
    this.table.save(now);
  }

  adjust(charge: Charge, { action, amount, chargedAt }: Adjustment): void {
    const now = this.now();
    if (action === 'record') this.change(this.table, charge, amount);
    for (const table of this.confirmed ? [this.table, this.confirmed] : [this.table]) {
      if (action === 'reset') table.delete(charge.key, now);
      if (action === 'refund') this.change(table, charge, -amount, chargedAt);
    }
    const quota = this.table.open(charge.key, now);
    if (action === 'block') quota.blockedUntil = Math.max(quota.blockedUntil, now + amount);
    if (action === 'unblock') quota.blockedUntil = 0;
    this.measure(quota, now, charge, 1);
    this.conclude(quota, charge);
  }

  close(): void {
    this.table.clear();
    this.confirmed?.clear();
  }

  /** Finds the open quota's use, and the time until `cost` fits in it. */
  private measure(quota: Quota, now: number, charge: Charge, cost: number): void {
    const { rate, capacity } = charge;
    const used = (this.used = this.algorithm.used(quota, now, rate));
    this.time = now;
    if (rate === 0 || cost > capacity) this.waitMs = charge.settings.windowMs;
    else if (cost === 0 || used <= capacity - cost) this.waitMs = 0;
    else this.waitMs = this.algorithm.msUntil(quota, now, rate, capacity - cost);
  }

  private measureTurn(quota: Quota, now: number, charge: Charge, turn: Turn): void {
    const { key, cost, capacity, settings } = charge;
    if (cost === 0) return;
    const ahead = this.lines.ahead(key, turn.localTicket);
    const turnMs = this.algorithm.msUntilTurn(quota, now, turn.rate, { capacity, cost, ahead });
    const leadMs = settings.algorithm === 'leaky-bucket' ? LEAKY_LEAD_MS : 0;
    this.waitMs = turnMs <= Math.min(leadMs, turn.patienceMs) ? 0 : turnMs;
    if (quota.blockedUntil > now) {
      const behindMs = Math.ceil(((ahead - (ahead % capacity)) * settings.windowMs) / turn.rate);
      this.waitMs = Math.max(this.waitMs, quota.blockedUntil - now + behindMs);
    } else if (this.waitMs > turn.patienceMs && charge.refusalBlocks) {
      this.startBlock(quota, now, charge, this.waitMs);
    }
  }

  /** It lasts until the call fits, or a retry in between would start another. */
  private startBlock(quota: Quota, now: number, charge: Charge, waitMs: number): void {
    if (quota.blockedUntil > now) return;
    quota.blockedUntil = now + Math.max(charge.settings.blockMs, waitMs);
  }

  /** Spends permits, or refunds a negative number of them. Returns how many are then in use. */
  private change(
    table: Table,
    { key, rate, turn }: Charge,
    permits: number,
    chargedAt = LATEST,
  ): number {
    const now = this.now();
    const quota = table.open(key, now);
    const used = this.algorithm.used(quota, now, rate);
    if (rate > 0 && permits > 0)
      this.algorithm.take(quota, now, rate, permits, now + (turn?.lagMs ?? 0));
    else if (rate > 0) this.algorithm.refund(quota, now, rate, -permits, chargedAt);
    table.save(now);
    return used + permits;
  }

  /** Saves the open quota, and describes it in the charge's decision. */
  private conclude(quota: Quota, charge: Charge): void {
    const { used, time: now } = this;
    const { limit } = charge;
    let { waitMs } = this;
    let remaining = 0;
    let resetMs = 0;
    if (quota.blockedUntil > now) {
      resetMs = waitMs = Math.max(waitMs, quota.blockedUntil - now);
    } else {
      remaining = Math.max(0, charge.capacity - used);
      if (used > 0) resetMs = this.algorithm.msUntil(quota, now, charge.rate, used - 1);
    }
    quota.rank = waitMs > 0 ? Rank.refused : remaining === 0 ? Rank.exhausted : Rank.idle;
    this.table.save(now);
    const allowed = waitMs === 0;
    charge.decision = { allowed, limit, used, remaining, resetMs, retryAfterMs: waitMs };
  }
}
