import type { Clock, Timer } from '../../../../core/clock.js';
import { LATEST } from '../../algorithms/algorithm.js';
import type { Charge, ChargeHolder } from '../../charge.js';
import type { RateLimitDecision } from '../../rate-limit.options.js';
import { KeyTable } from '../memory/key-table.js';
import type { Change } from './journal.js';

/** The most of a quota that one instance may have admitted without Redis's answer. */
const SHARE_OF_QUOTA = 1 / 10;
const SYNC_EVERY_MS = 100;

/** One instance's view of one key's quota. */
export class Allowance {
  /** Admitted here, and not yet sent. */
  unsent = 0;
  /** Sent or not, permits that `remaining` does not yet reflect. */
  unanswered = 0;
  resetAt = 0;

  constructor(
    /** The latest for the key, which has the settings and limit that this view goes by. */
    public charge: Charge,
    /** As Redis last said. */
    public remaining: number,
  ) {}

  isFor({ limit, settings }: Charge): boolean {
    return this.charge.limit === limit && this.charge.settings === settings;
  }

  /** Without a decision nothing is known, so the next call asks Redis. */
  answered(permits: number, decision: RateLimitDecision | undefined, clock: Clock): void {
    this.unanswered -= permits;
    this.remaining = decision?.limit === this.charge.limit ? decision.remaining : 0;
    this.resetAt = Math.floor(clock.now()) + (decision?.resetMs ?? 0);
  }
}

interface SharedQuotas extends ChargeHolder {
  report(charge: Charge, change: Change, onFirstTry: Change['onFirstTry']): void;
}

/** `consistency: 'eventual'`: admits a share of each quota locally, and tells Redis afterwards. */
export class Allowances implements ChargeHolder {
  private readonly table: KeyTable<Allowance>;
  private unsynced = new Set<Allowance>();
  private timer: Timer | undefined;

  constructor(
    private readonly shared: SharedQuotas,
    private readonly clock: Clock,
    maxKeys: number,
  ) {
    this.table = new KeyTable(clock, maxKeys);
  }

  /** Returns false if only Redis can decide. */
  take(charge: Charge): boolean {
    const { settings, limit, cost, capacity } = charge;
    const now = this.now();
    const allowance = this.open(charge, now);
    if (!allowance?.isFor(charge)) return false;
    const share = Math.ceil(capacity * SHARE_OF_QUOTA);
    const room = Math.min(share, allowance.remaining) - allowance.unanswered;
    if (room < Math.max(1, cost)) return false;
    allowance.unanswered += cost;
    allowance.unsent += cost;
    if (allowance.unsent * 2 >= share) this.sync(allowance);
    else this.syncLater(allowance);
    if (allowance.resetAt <= now) {
      const date = this.clock.date();
      const endsAt = charge.calendar?.periodAt(date).end ?? date + settings.windowMs;
      allowance.resetAt = now + endsAt - date;
    }
    const remaining = allowance.remaining - allowance.unanswered;
    const resetMs = allowance.resetAt - now;
    const used = capacity - remaining;
    charge.decision = { allowed: true, limit, used, remaining, resetMs, retryAfterMs: 0 };
    charge.hold(this, now, 0);
    return true;
  }

  /** Call before asking Redis about the key, and pass its answer to `answered`. */
  beforeAsking(charge: Charge, permits: number): Allowance | undefined {
    const allowance = this.table.open(charge.key, this.clock.now()).extra;
    if (!allowance) return undefined;
    this.sync(allowance);
    if (!allowance.isFor(charge)) allowance.remaining = 0;
    allowance.charge = charge;
    allowance.unanswered += permits;
    return allowance;
  }

  now(): number {
    return Math.floor(this.clock.now());
  }

  correct(charge: Charge, permits: number): void {
    const allowance = this.table.open(charge.key, this.now()).extra;
    if (allowance && allowance.unsent + permits >= 0) {
      allowance.unsent += permits;
      allowance.unanswered += permits;
      this.syncLater(allowance);
    } else {
      charge.chargedAt = LATEST;
      this.shared.correct(charge, permits);
    }
  }

  close(): void {
    this.syncAll();
    this.table.clear();
  }

  /** A full table takes no new key, since forgetting a view would grant its share again. */
  private open(charge: Charge, now: number): Allowance | undefined {
    const { table } = this;
    const entry = table.open(charge.key, now);
    if (!entry.extra && table.size >= table.maxKeys) return undefined;
    entry.extra ??= new Allowance(charge, charge.capacity);
    entry.expiresAt = now + charge.refillMs + SYNC_EVERY_MS;
    table.save(now);
    return entry.extra;
  }

  private syncLater(allowance: Allowance): void {
    this.unsynced.add(allowance);
    this.timer ??= this.clock.setTimer(this.syncAll, SYNC_EVERY_MS);
  }

  private readonly syncAll = (): void => {
    this.timer?.cancel();
    this.timer = undefined;
    for (const allowance of this.unsynced) this.sync(allowance);
    this.unsynced = new Set();
  };

  private sync(allowance: Allowance): void {
    const { unsent, charge } = allowance;
    if (unsent === 0) return;
    allowance.unsent = 0;
    this.shared.report(charge, { permits: unsent }, (decision) => {
      allowance.answered(unsent, decision, this.clock);
    });
  }
}
