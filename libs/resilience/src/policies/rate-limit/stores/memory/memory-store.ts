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
import { Rank, type Entry } from './shard.js';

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
    if (charges.length === 1) {
      const charge = charges[0] as Charge;
      const quotas = this.quotasOf(charge);
      quotas.open(charge, quotas.now());
      quotas.decide(charge, true);
    } else {
      this.takeAll(charges);
    }
  }

  private takeAll(charges: readonly Charge[]): void {
    const now = Math.floor(this.clock.now());
    let admitted = true;
    for (const charge of charges) {
      const quotas = this.quotasOf(charge);
      quotas.open(charge, charge.settings.calendar ? quotas.now() : now);
      admitted &&= charge.settings.shadow || quotas.fits(charge);
    }
    for (const charge of charges) this.quotasOf(charge).decide(charge, admitted);
  }
}

/** One policy's quotas in this process. Its twin in Redis is stores/redis/quotas.lua.ts. */
export class MemoryQuotas implements Quotas, ChargeHolder {
  private readonly algorithm: Algorithm;
  private readonly table: Table;
  private readonly lines = new Lines();
  /** Charges that were kept when their call ended: only these start a block. */
  private confirmed: Table | undefined;
  // The open quota, the time at which it was opened, and the permits in use.
  private readonly quota: Quota;
  private time = 0;
  private used = 0;

  constructor(
    settings: RateLimitSettings,
    private readonly clock: Clock,
    maxKeys: number,
  ) {
    this.algorithm = algorithmOf(settings);
    this.table = new KeyTable(clock, maxKeys);
    this.quota = this.table.entry;
  }

  now(): number {
    return Math.floor(this.clock.now());
  }

  /** Opens the charge's quota, for `fits` and `decide`. */
  open(charge: Charge, now: number): void {
    this.time = now;
    this.used = this.algorithm.used(this.table.open(charge.key, now), now, charge.rate);
  }

  fits(charge: Charge): boolean {
    return this.waitOf(charge) === 0 && this.quota.blockedUntil <= this.time;
  }

  /** Gives the charge its decision. With `spend`, it is spent if it fits. */
  decide(charge: Charge, spend: boolean): void {
    const { quota, time: now } = this;
    const { cost, turn } = charge;
    const waitMs = this.waitOf(charge);
    const spends = spend && waitMs === 0 && quota.blockedUntil <= now;
    if (spends) {
      const from = turn ? now + turn.lagMs : now;
      charge.hold(this, now, cost && this.algorithm.take(quota, now, charge.rate, cost, from));
      this.used += cost;
    } else if (charge.refusalBlocks && charge.canEverFit && waitMs > (turn?.patienceMs ?? 0)) {
      this.startBlock(charge, waitMs);
    }
    this.conclude(charge, waitMs);
    if (turn) this.keepPlace(charge, turn, spends);
  }

  leaveLine({ key, turn }: Charge): void {
    if (turn?.localTicket) this.lines.leave(key, turn.localTicket);
  }

  stillRefuses(charge: Charge): boolean {
    this.open(charge, this.now());
    const waitMs = this.msUntilRoom(charge, charge.cost);
    this.conclude(charge, waitMs);
    return this.quota.blockedUntil > this.time || (waitMs > 0 && !charge.refusalBlocks);
  }

  correct(charge: Charge, permits: number): void {
    this.change(this.table, charge, permits, charge.chargedAt);
  }

  confirm(charge: Charge): void {
    this.confirmed ??= new KeyTable(this.clock, this.table.maxKeys);
    if (this.change(this.confirmed, charge, charge.cost) + charge.cost <= charge.capacity) return;
    this.open(charge, this.now());
    this.startBlock(charge, 0);
    this.table.save(this.time);
  }

  adjust(charge: Charge, { action, amount, chargedAt }: Adjustment): void {
    const { quota } = this;
    const now = this.now();
    if (action === 'record') this.change(this.table, charge, amount);
    for (const table of this.confirmed ? [this.table, this.confirmed] : [this.table]) {
      if (action === 'reset') table.delete(charge.key, now);
      if (action === 'refund') this.change(table, charge, -amount, chargedAt);
    }
    this.open(charge, now);
    if (action === 'block') quota.blockedUntil = Math.max(quota.blockedUntil, now + amount);
    if (action === 'unblock') quota.blockedUntil = 0;
    this.conclude(charge, this.msUntilRoom(charge, 1));
  }

  close(): void {
    this.table.clear();
    this.confirmed?.clear();
  }

  private waitOf(charge: Charge): number {
    const { turn, cost } = charge;
    const takesTurn = turn && cost > 0 && charge.canEverFit;
    return takesTurn ? this.msUntilTurn(charge, turn) : this.msUntilRoom(charge, cost);
  }

  private msUntilRoom({ rate, capacity, settings }: Charge, cost: number): number {
    if (rate === 0 || cost > capacity) return settings.windowMs;
    if (cost === 0 || this.used <= capacity - cost) return 0;
    return this.algorithm.msUntil(this.quota, this.time, rate, capacity - cost);
  }

  private msUntilTurn({ key, cost, capacity, settings }: Charge, turn: Turn): number {
    const { quota, time: now } = this;
    const ahead = this.lines.ahead(key, turn.localTicket);
    const turnMs = this.algorithm.msUntilTurn(quota, now, turn.rate, { capacity, cost, ahead });
    const leadMs = settings.algorithm === 'leaky-bucket' ? LEAKY_LEAD_MS : 0;
    const waitMs = turnMs <= Math.min(leadMs, turn.patienceMs) ? 0 : turnMs;
    if (quota.blockedUntil <= now) return waitMs;
    const behindMs = Math.ceil(((ahead - (ahead % capacity)) * settings.windowMs) / turn.rate);
    return Math.max(waitMs, quota.blockedUntil - now + behindMs);
  }

  private keepPlace(charge: Charge, turn: Turn, isSpent: boolean): void {
    if (!isSpent && turn.joins && charge.canEverFit && charge.retryAfterMs <= turn.patienceMs) {
      turn.localTicket = this.lines.join(charge.key, turn.localTicket, charge.cost);
    } else {
      this.leaveLine(charge);
    }
  }

  /** It lasts until the call fits, or a retry in between would start another. */
  private startBlock({ settings }: Charge, waitMs: number): void {
    const { quota, time: now } = this;
    if (quota.blockedUntil <= now) quota.blockedUntil = now + Math.max(settings.blockMs, waitMs);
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
  private conclude(charge: Charge, waitMs: number): void {
    const { quota, used, time: now } = this;
    const { limit } = charge;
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
