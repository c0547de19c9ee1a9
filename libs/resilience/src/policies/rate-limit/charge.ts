import type { Clock } from '../../core/clock.js';
import type { PolicyIdentity } from '../../core/policy.js';
import { portionOf } from '../../redis/presence.js';
import type { Calendar } from './algorithms/calendar.js';
import type { MostRefused } from './most-refused.js';
import type { RateLimitDecision } from './rate-limit.options.js';
import { capacityOf, type RateLimitSettings } from './rate-limit.settings.js';

/** Where quotas are kept: in memory, or in Redis. */
export interface QuotaStore {
  /** The time in which its permits come back. */
  readonly clock: Clock;
  /** Whether `take` never has to ask. */
  readonly isLocal: boolean;
  open(name: string, settings: RateLimitSettings): Quotas;
  /**
   * Gives the charges of one stage their decisions, and spends those that fit. If one refuses, the
   * caller releases the others. It gives a promise only if it has to ask.
   */
  take(charges: readonly Charge[]): Promise<void> | undefined;
  /** Fulfils when nothing is left to send. */
  close?(): Promise<void>;
}

/** One policy's quotas in a store. A key may hold a secret: the store makes it safe to keep. */
export interface Quotas {
  /** Makes a change, and sets the decision that a call of cost 1 would then get. */
  adjust(charge: Charge, adjustment: Adjustment): Promise<void>;
  /** Whether it knows, without asking or changing anything, that the charge is refused. */
  stillRefuses(charge: Charge): boolean;
  leaveLine(charge: Charge): void;
  /** The settings have changed, so what it remembers of a server's answers may not hold. */
  forgetAnswers?(): void;
  close(): void;
}

/** Whatever a charge was spent in. */
export interface ChargeHolder {
  /** By the clock of `chargedAt`. */
  now(charge: Charge): number;
  /** Spends more permits whether or not they fit, or gives some of the charge's back. */
  correct(charge: Charge, permits: number): void;
  /** The call ended and keeps its charge, which may start a block. */
  confirm?(charge: Charge): void;
}

export interface Adjustment {
  /**
   * `record` spends whether or not it fits. `pause` is a block that a provider asked for, and
   * `follow` passes on what a provider said was left.
   */
  readonly action:
    'peek' | 'record' | 'refund' | 'reset' | 'block' | 'unblock' | 'pause' | 'follow';
  /** Permits, or the milliseconds for which a block or the provider's word holds. */
  readonly amount: number;
  /** For a refund. Default: the permits spent last. */
  readonly chargedAt?: number | undefined;
  /** For `follow`: the number of the permit that was answered, and what was left after it. */
  readonly serial?: number | undefined;
  readonly remaining?: number;
}

/** The actions that pass on a provider's word, or withdraw it. */
export const ADVISING_ACTIONS: ReadonlySet<string> = new Set([
  'pause',
  'follow',
  'unblock',
  'reset',
]);

export const NO_COUNTS = {
  allowed: 0,
  refused: 0,
  shadowRefused: 0,
  /** Decisions that Redis could not make. */
  storeErrors: 0,
  /** Calls that wait for a permit now. */
  waiting: 0,
  /** Calls that had to wait, and the sum of their waits. */
  waited: 0,
  waitedMs: 0,
  /** Times that a `Retry-After` paused a key. */
  pauses: 0,
};

export type RateLimitCounts = typeof NO_COUNTS;

/** What a charge knows of its policy. */
export interface ChargedPolicy {
  readonly identity: PolicyIdentity;
  readonly settings: RateLimitSettings;
  readonly quotas: Quotas;
  readonly counts: RateLimitCounts;
  readonly mostRefused: MostRefused;
  readonly clock: Clock;
}

/** A leaky bucket gives a waiter its turn this early, so that asking for it delays nobody. */
export const LEAKY_LEAD_MS = 10;

/** The ticket that comes before all others. */
export const FRONT = 1;

/** How a charge that may wait stands in its key's line. It fits only after those before it. */
export interface Turn {
  /** It stays in line only if its turn comes within this. */
  patienceMs: number;
  /** Its patience, plus some overtime for when it is in line, since its turn was an estimate. */
  readonly longestMs: number;
  /** Its priority's place in `PRIORITIES`. */
  readonly rank: number;
  /** Whether the limit is a provider's, which the fleet must keep even without Redis. */
  readonly isOutbound: boolean;
  /** Whether it takes a place, or only looks. */
  joins: boolean;
  /** Its place in Redis, and in memory; 0 for none. */
  ticket: number;
  localTicket: number;
  /** Permits that come back in a window: the limit, or a little less to leave a margin. */
  rate: number;
  /** How much later than it was taken the permit counts from. */
  lagMs: number;
  /** The number of its last permit, under a rule that follows its provider. */
  serial: number;
  /** Whether it goes in spite of the provider's word, to see if that still stands. */
  isProbe: boolean;
}

/** One rule's part in one call. */
export class Charge {
  /** The policy's, when it was last asked. */
  settings: RateLimitSettings;
  /** Absent if the store failed and no local limit stood in, or another rule's refusal was known. */
  decision: RateLimitDecision | undefined = undefined;
  /** Whether being over the limit starts the policy's block. */
  refusalBlocks: boolean;
  storeFailed = false;
  /** Set while it is spent. */
  holder: ChargeHolder | undefined = undefined;
  chargedAt = 0;
  /** How long a leaky bucket holds the call. */
  delayMs = 0;
  turn: Turn | undefined = undefined;
  /** The policy's, or one that starts at this customer's anchor. */
  calendar: Calendar | undefined;
  /** The part of the limit that it may use, while not the whole fleet is on Redis. */
  portion = 1;
  /** Whether its cost is only known when the call has run. */
  isMetered = false;
  /** Set until the call's result has corrected the cost. */
  actualCost: RateLimitSettings['actualCost'] = undefined;
  /** The last total that `reportCost` has stated. */
  reported: number | undefined = undefined;
  /** When a total may next be passed on while the call runs. */
  reportAt = 0;
  private releasedFrom: ChargeHolder | undefined = undefined;
  /** What it has among the open estimates. */
  estimate = 0;

  constructor(
    readonly policy: ChargedPolicy,
    readonly key: string,
    public limit: number,
    public cost: number,
  ) {
    const settings = (this.settings = policy.settings);
    this.calendar = settings.calendar;
    // When only some calls count, a refusal may be due to calls that will be refunded.
    this.refusalBlocks = settings.blockMs > 0 && settings.count === 'all';
  }

  get capacity(): number {
    return this.partOf(capacityOf(this.settings, this.limit));
  }

  get rate(): number {
    const { turn, limit, portion } = this;
    const rate = turn ? turn.rate : limit;
    return portion === 1 || limit === 0 ? rate : (rate * this.partOf(limit)) / limit;
  }

  /** The time in which a spent quota comes back whole. */
  get refillMs(): number {
    const { settings, limit } = this;
    return Math.ceil(settings.windowMs * Math.max(1, limit && capacityOf(settings, limit) / limit));
  }

  get canEverFit(): boolean {
    return this.limit > 0 && this.cost <= this.capacity;
  }

  /** Under a calendar, the length of the present period. */
  get windowMs(): number {
    const period = this.calendar?.periodAt(this.policy.clock.date());
    return period ? period.end - period.start : this.settings.windowMs;
  }

  get refuses(): boolean {
    return this.decision?.allowed === false && !this.settings.shadow;
  }

  /** Whether Redis failed a policy that has `onStoreError: 'deny'`. */
  get denies(): boolean {
    return this.storeFailed && this.settings.onStoreError === 'deny' && !this.settings.shadow;
  }

  get retryAfterMs(): number {
    return this.decision?.retryAfterMs ?? 0;
  }

  /** The same charge on the same quota, with its whole limit, and not yet decided. */
  copy(): Charge {
    const { settings, calendar, turn } = this;
    const copy = new Charge(this.policy, this.key, this.limit, this.cost);
    return Object.assign(copy, { settings, calendar, turn });
  }

  hold(holder: ChargeHolder, now: number, delayMs: number): void {
    this.holder = holder;
    this.chargedAt = now + delayMs + (this.turn?.lagMs ?? 0);
    this.delayMs = delayMs;
  }

  /** Undoes it, if it is spent. */
  release(): void {
    const { holder, decision, cost } = this;
    if (!holder) return;
    this.holder = undefined;
    this.releasedFrom = holder;
    if (cost > 0) holder.correct(this, -cost);
    if (!decision) return;
    decision.remaining += cost;
    decision.used -= cost;
  }

  /** Makes one that was released a charge of nothing, which can be corrected. */
  reopen(): void {
    if (this.holder || !this.releasedFrom) return;
    this.holder = this.releasedFrom;
    this.cost = 0;
  }

  /** A share has room for one call at least. */
  private partOf(permits: number): number {
    const { portion, cost } = this;
    return portion === 1 ? permits : Math.max(portionOf(permits, portion), Math.min(cost, permits));
  }
}
