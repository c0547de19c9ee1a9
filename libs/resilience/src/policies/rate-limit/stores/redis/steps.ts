import { LATEST } from '../../algorithms/algorithm.js';
import { ALGORITHMS, CALENDAR } from '../../algorithms/algorithms.js';
import type { Period } from '../../algorithms/calendar.js';
import { sliceOf } from '../../algorithms/sliding-log.js';
import type { Adjustment, Turn } from '../../charge.js';
import type { RateLimitDecision } from '../../rate-limit.options.js';
import { capacityOf, type RateLimitSettings } from '../../rate-limit.settings.js';
import { USED_UNIT } from './quotas.lua.js';

export interface Order {
  /** `blockIfSpent` starts the block if the step before it left no room for its amount. */
  readonly action: Adjustment['action'] | 'take' | 'blockIfSpent';
  /** A cost, or the length of a block. */
  readonly amount: number;
  readonly chargedAt?: number;
  readonly blockMs?: number;
  readonly lagMs?: number | undefined;
  readonly turn?: Turn | undefined;
}

/** What a step does. Steps in a batch that have the same terms send them once. */
export class Terms {
  readonly json: string;
  readonly capacity: number;

  constructor(
    readonly settings: RateLimitSettings,
    readonly limit: number,
    readonly order: Order,
    readonly period: Period | undefined,
  ) {
    const { algorithm, windowMs, shadow } = settings;
    const { action, amount, blockMs = 0, chargedAt = LATEST, turn, lagMs = turn?.lagMs } = order;
    const { tag } = period ? CALENDAR : ALGORITHMS[algorithm];
    const slice = algorithm === 'fixed-window' ? 1 : sliceOf(windowMs);
    this.capacity = capacityOf(settings, limit);
    const terms: unknown[] = [tag, windowMs, slice, turn?.rate ?? limit, this.capacity, amount];
    terms.push(blockMs > 0 && blockMs, shadow, action !== 'take' && action);
    terms.push(action === 'refund' && chargedAt);
    terms.push(period ? [period.start, period.end, period.nextEnd] : false, lagMs ?? false);
    if (turn) terms.push(turn.patienceMs, turn.joins, turn.ticket);
    while (terms.at(-1) === false) terms.pop();
    this.json = JSON.stringify(terms);
  }
}

export type Answer =
  | number
  | [
      used: number,
      resetMs: number,
      waitMs: number,
      blocked: 0 | 1,
      delayMs: number,
      ticket: number,
    ];

/** One thing for the script to do to one key, and what came of it. */
export class Step {
  /** Absent until Redis has answered, and if it failed. */
  decision: RateLimitDecision | undefined = undefined;
  isBlocked = false;
  /** How long a leaky bucket holds the call. */
  delayMs = 0;
  /** The place that it was given in its key's line, or 0. */
  ticket = 0;

  constructor(
    readonly redisKey: string,
    readonly terms: Terms,
  ) {}

  hear(answer: Answer): void {
    if (typeof answer === 'number') {
      const used = Math.floor(answer / USED_UNIT);
      this.decide(used, answer - used * USED_UNIT, 0);
      return;
    }
    const [used, resetMs, waitMs, blocked, delayMs, ticket] = answer;
    this.isBlocked = blocked === 1;
    this.delayMs = delayMs;
    this.ticket = ticket;
    this.decide(used, resetMs, waitMs);
  }

  private decide(used: number, resetMs: number, retryAfterMs: number): void {
    const { limit, capacity } = this.terms;
    const remaining = this.isBlocked ? 0 : Math.max(0, capacity - used);
    this.decision = { allowed: retryAfterMs === 0, limit, used, remaining, resetMs, retryAfterMs };
  }
}
