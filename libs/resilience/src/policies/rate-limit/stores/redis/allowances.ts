import type { Clock, Timer } from '../../../../core/clock.js';
import type { Charge, ChargeHolder } from '../../charge.js';
import type { RateLimitDecision } from '../../rate-limit.options.js';
import { capacityOf, type RateLimitSettings } from '../../rate-limit.settings.js';
import { KeyTable } from '../memory/key-table.js';
import type { Batcher } from './batcher.js';
import { decisionAt } from './reply.js';
import { Terms } from './terms.js';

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
    readonly redisKey: string,
    public limit: number,
    /** As Redis last said. */
    public remaining: number,
  ) {}

  /** Without a decision nothing is known, so the next call asks Redis. */
  answered(permits: number, decision: RateLimitDecision | undefined, now: number): void {
    this.unanswered -= permits;
    this.remaining = decision?.limit === this.limit ? decision.remaining : 0;
    this.resetAt = now + (decision?.resetMs ?? 0);
  }
}

/** `consistency: 'eventual'`: admits a share of each quota locally, and tells Redis afterwards. */
export class Allowances implements ChargeHolder {
  private readonly table: KeyTable<Allowance>;
  private unsynced = new Set<Allowance>();
  private timer: Timer | undefined;

  constructor(
    private readonly settings: RateLimitSettings,
    private readonly batcher: Batcher,
    private readonly clock: Clock,
    maxKeys: number,
    private readonly redisKeyOf: (key: string) => string,
  ) {
    this.table = new KeyTable(clock, maxKeys);
  }

  /** Returns false if only Redis can decide. */
  take(charge: Charge): boolean {
    const { limit, cost } = charge;
    const now = Math.floor(this.clock.now());
    const allowance = this.open(charge, now);
    if (allowance?.limit !== limit) return false;
    const share = Math.ceil(capacityOf(this.settings, limit) * SHARE_OF_QUOTA);
    const room = Math.min(share, allowance.remaining) - allowance.unanswered;
    if (room < Math.max(1, cost)) return false;
    allowance.unanswered += cost;
    allowance.unsent += cost;
    if (allowance.unsent * 2 >= share) this.sync(allowance);
    else this.syncLater(allowance);
    if (allowance.resetAt <= now) allowance.resetAt = now + this.settings.windowMs;
    const remaining = allowance.remaining - allowance.unanswered;
    const resetMs = allowance.resetAt - now;
    charge.decision = { allowed: true, limit, remaining, resetMs, retryAfterMs: 0 };
    charge.hold(this, now, 0);
    return true;
  }

  /** Call before asking Redis about the key, and pass its answer to `answered`. */
  beforeAsking({ key, limit }: Charge, permits: number): Allowance | undefined {
    const allowance = this.table.open(key, this.clock.now()).extra;
    if (!allowance) return undefined;
    this.sync(allowance);
    if (allowance.limit !== limit) allowance.remaining = 0;
    allowance.limit = limit;
    allowance.unanswered += permits;
    return allowance;
  }

  release({ key, limit, cost }: Charge): void {
    const allowance = this.table.open(key, this.clock.now()).extra;
    if (allowance && allowance.unsent >= cost) {
      allowance.unsent -= cost;
      allowance.unanswered -= cost;
    } else if (allowance) {
      this.send(allowance, new Terms(this.settings, 'refund', limit, cost), 0);
    }
  }

  close(): void {
    this.syncAll();
    this.table.clear();
  }

  /** A full table takes no new key, since forgetting a view would grant its share again. */
  private open({ key, limit }: Charge, now: number): Allowance | undefined {
    const { settings, table } = this;
    const entry = table.open(key, now);
    if (!entry.extra && table.size >= table.maxKeys) return undefined;
    const capacity = capacityOf(settings, limit);
    entry.extra ??= new Allowance(this.redisKeyOf(key), limit, capacity);
    const refillMs = settings.windowMs * (capacity > limit ? capacity / limit : 1);
    entry.expiresAt = now + refillMs + SYNC_EVERY_MS;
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
    const { unsent, limit } = allowance;
    if (unsent === 0) return;
    allowance.unsent = 0;
    this.send(allowance, new Terms(this.settings, 'record', limit, unsent), unsent);
  }

  private send(allowance: Allowance, terms: Terms, permits: number): void {
    this.batcher.add([{ redisKey: allowance.redisKey, terms }], (reply, at) => {
      const decision = reply && decisionAt(reply, at, terms.limit);
      allowance.answered(permits, decision, Math.floor(this.clock.now()));
    });
  }
}
