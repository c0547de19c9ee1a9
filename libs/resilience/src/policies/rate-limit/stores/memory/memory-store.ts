import type { Clock } from '../../../../core/clock.js';
import { LATEST, type Algorithm, type Usage } from '../../algorithms/algorithm.js';
import { ALGORITHMS } from '../../algorithms/algorithms.js';
import { CalendarWindow } from '../../algorithms/fixed-window.js';
import {
  ADVISING_ACTIONS,
  LEAKY_LEAD_MS,
  type Adjustment,
  type Charge,
  type ChargeHolder,
  type Quotas,
  type QuotaStore,
  type Turn,
} from '../../charge.js';
import type { RateLimitSettings } from '../../rate-limit.settings.js';
import { Advice, ADVICE_KEPT_MS } from '../advice.js';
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
  private readonly usualAlgorithm: Algorithm;
  private readonly table: Table;
  private readonly lines = new Lines();
  /** Charges that were kept when their call ended: only these start a block. */
  private confirmed: Table | undefined;
  private advices: KeyTable<Advice> | undefined;
  // The open quota, its algorithm, the time at which it was opened, and the permits in use.
  private readonly quota: Quota;
  private algorithm: Algorithm;
  private time = 0;
  private used = 0;

  constructor(
    settings: RateLimitSettings,
    private readonly clock: Clock,
    readonly maxKeys: number,
  ) {
    this.usualAlgorithm = ALGORITHMS[settings.algorithm].inMemory(settings.windowMs);
    this.algorithm = this.usualAlgorithm;
    this.table = new KeyTable(clock, maxKeys);
    this.quota = this.table.entry;
  }

  now(): number {
    return Math.floor(this.clock.now());
  }

  /** Opens the charge's quota, for `fits` and `decide`. */
  open(charge: Charge, now: number): void {
    this.time = now;
    this.algorithm = this.algorithmOf(charge);
    this.used = this.algorithm.used(this.table.open(charge.key, now), now, charge.rate);
  }

  fits(charge: Charge): boolean {
    return this.waitOf(charge) === 0 && !this.blocks(charge);
  }

  /** Gives the charge its decision. With `spend`, it is spent if it fits. */
  decide(charge: Charge, spend: boolean): void {
    const { quota, time: now } = this;
    const { cost, turn } = charge;
    const waitMs = this.waitOf(charge);
    const spends = spend && waitMs === 0 && !this.blocks(charge);
    if (spends) {
      const from = turn ? now + turn.lagMs : now;
      charge.hold(this, now, cost && this.algorithm.take(quota, now, charge.rate, cost, from));
      this.used += cost;
      if (turn) this.number(charge, turn);
    } else if (charge.refusalBlocks && charge.canEverFit && waitMs > (turn?.patienceMs ?? 0)) {
      this.startBlock(charge, waitMs);
    }
    this.conclude(charge, waitMs);
    if (!turn) return;
    const canMakeIt = charge.canEverFit && charge.retryAfterMs <= turn.patienceMs;
    this.keepPlace(charge, turn, !spends && turn.joins && canMakeIt);
  }

  keepPlace(charge: Charge, turn: Turn, stays: boolean): void {
    if (stays) turn.localTicket = this.lines.join(charge.key, turn, charge.cost);
    else this.leaveLine(charge);
  }

  /** Starts a quota of which nothing is known yet, with permits that were spent a while ago. */
  seed(charge: Charge, permits: number, ageMs: number): void {
    const now = this.now();
    const quota = this.table.open(charge.key, now);
    if (quota.amount > 0 || permits <= 0 || charge.rate === 0) return;
    this.algorithmOf(charge).take(quota, now, charge.rate, permits, Math.ceil(now - ageMs));
    this.table.save(now);
  }

  isBlocked(key: string): boolean {
    const now = this.now();
    return this.table.open(key, now).blockedUntil > now;
  }

  forget(key: string): void {
    if (this.table.size > 0) this.table.delete(key, this.now());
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
    this.add(this.table, charge, permits, charge.chargedAt);
  }

  confirm(charge: Charge): void {
    this.confirmed ??= new KeyTable(this.clock, this.table.maxKeys);
    if (this.add(this.confirmed, charge, charge.cost) + charge.cost <= charge.capacity) return;
    this.open(charge, this.now());
    this.startBlock(charge, 0);
    this.table.save(this.time);
  }

  adjust(charge: Charge, adjustment: Adjustment): Promise<void> {
    this.change(charge, adjustment);
    return Promise.resolve();
  }

  change(charge: Charge, adjustment: Adjustment): void {
    const { action, amount, chargedAt } = adjustment;
    const { quota } = this;
    const now = this.now();
    if (action === 'record') this.add(this.table, charge, amount);
    for (const table of this.confirmed ? [this.table, this.confirmed] : [this.table]) {
      if (action === 'reset') table.delete(charge.key, now);
      if (action === 'refund') this.add(table, charge, -amount, chargedAt);
    }
    if (ADVISING_ACTIONS.has(action)) this.advise(charge.key, adjustment, now);
    this.open(charge, now);
    if (action === 'block' || action === 'pause') {
      quota.blockedUntil = Math.max(quota.blockedUntil, now + amount);
    }
    if (action === 'unblock') quota.blockedUntil = 0;
    this.conclude(charge, this.msUntilRoom(charge, 1));
  }

  close(): void {
    this.table.clear();
    this.confirmed?.clear();
    this.advices?.clear();
  }

  /** Each customer may have a calendar of their own. */
  private algorithmOf({ calendar, settings }: Charge): Algorithm {
    return calendar ? new CalendarWindow(settings.windowMs, calendar) : this.usualAlgorithm;
  }

  private blocks({ turn }: Charge): boolean {
    return this.quota.blockedUntil > this.time && !turn?.isProbe;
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

  private msUntilTurn({ key, cost, capacity, rate, settings }: Charge, turn: Turn): number {
    const { quota, time: now } = this;
    const ahead = this.lines.ahead(key, turn);
    const turnMs = this.algorithm.msUntilTurn(quota, now, rate, { capacity, cost, ahead });
    const leadMs = settings.algorithm === 'leaky-bucket' ? LEAKY_LEAD_MS : 0;
    const waitMs = turnMs <= Math.min(leadMs, turn.patienceMs) ? 0 : turnMs;
    const advice = this.advices?.open(key, now).extra;
    const heldMs = Math.max(quota.blockedUntil - now, advice?.msUntilRoom(now, ahead + cost) ?? 0);
    const isNext = heldMs > 0 && waitMs === 0 && ahead === 0;
    turn.isProbe = isNext && advice?.isProbeDue(now, quota.blockedUntil) === true;
    if (heldMs === 0 || turn.isProbe) return waitMs;
    const behindMs = Math.ceil(((ahead - (ahead % capacity)) * settings.windowMs) / rate);
    return Math.max(waitMs, heldMs + behindMs);
  }

  /** Gives a permit its number, if the provider's answer to it will matter. */
  private number({ key, cost, settings }: Charge, turn: Turn): void {
    if (!settings.follow && !turn.isProbe) return;
    this.withAdvice(key, this.time, (advice) => {
      advice.spend(this.time, cost, turn.isProbe);
      turn.serial = advice.spent;
    });
  }

  private advise(key: string, adjustment: Adjustment, now: number): void {
    const { action, amount, serial = 0, remaining = 0 } = adjustment;
    if (action !== 'pause' && action !== 'follow' && !this.advices?.open(key, now).extra) return;
    this.withAdvice(key, now, (advice) => {
      if (action === 'pause') advice.pause(now, amount);
      else if (action === 'follow') advice.follow(now, serial, remaining, amount);
      else advice.withdraw();
    });
  }

  private withAdvice(key: string, now: number, change: (advice: Advice) => void): void {
    this.advices ??= new KeyTable(this.clock, this.maxKeys);
    const entry = this.advices.open(key, now);
    change((entry.extra ??= new Advice()));
    entry.expiresAt = Math.max(now, entry.extra.neededUntil) + ADVICE_KEPT_MS;
    this.advices.save(now);
  }

  /** It lasts until the call fits, or a retry in between would start another. */
  private startBlock({ settings }: Charge, waitMs: number): void {
    const { quota, time: now } = this;
    if (quota.blockedUntil <= now) quota.blockedUntil = now + Math.max(settings.blockMs, waitMs);
  }

  /** Spends permits, or refunds a negative number of them. Returns how many are then in use. */
  private add(table: Table, charge: Charge, permits: number, chargedAt = LATEST): number {
    const { key, rate, turn } = charge;
    const algorithm = this.algorithmOf(charge);
    const now = this.now();
    const quota = table.open(key, now);
    const used = algorithm.used(quota, now, rate);
    if (rate > 0 && permits > 0)
      algorithm.take(quota, now, rate, permits, now + (turn?.lagMs ?? 0));
    else if (rate > 0) algorithm.refund(quota, now, rate, -permits, chargedAt);
    table.save(now);
    return used + permits;
  }

  /** Saves the open quota, and describes it in the charge's decision. */
  private conclude(charge: Charge, waitMs: number): void {
    const { quota, used, time: now } = this;
    const { limit } = charge;
    let remaining = 0;
    let resetMs = 0;
    if (this.blocks(charge)) {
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
