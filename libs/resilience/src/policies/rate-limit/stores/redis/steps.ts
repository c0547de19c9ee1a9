import { LATEST } from '../../algorithms/algorithm.js';
import { ALGORITHMS, CALENDAR } from '../../algorithms/algorithms.js';
import type { Period } from '../../algorithms/calendar.js';
import { sliceOf } from '../../algorithms/sliding-log.js';
import type { Adjustment, Turn } from '../../charge.js';
import type { RateLimitDecision } from '../../rate-limit.options.js';
import { capacityOf, type RateLimitSettings } from '../../rate-limit.settings.js';

/** One thing for the script to do to one key. */
export interface Step {
  readonly redisKey: string;
  readonly terms: Terms;
}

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
    const terms: unknown[] = [tag, windowMs, slice, turn?.rate ?? limit, this.capacity];
    terms.push(blockMs, shadow, action, amount, chargedAt);
    if (period || lagMs !== undefined) {
      terms.push(period ? [period.start, period.end, period.nextEnd] : 0, lagMs ?? 0);
    }
    if (turn) terms.push(turn.patienceMs, turn.joins, turn.ticket);
    this.json = JSON.stringify(terms);
  }
}

/**
 * The reply is Redis's time, then three numbers a step: the permits in use (-1 less them if the key
 * is blocked), the time to reset (or a place in line, negated), and the wait (or a delay, negated).
 */
export const STEP_SIZE = 3;

export function decisionAt(reply: number[], at: number, terms: Terms): RateLimitDecision {
  const use = reply[at] ?? 0;
  const reset = reply[at + 1] ?? 0;
  const retryAfterMs = Math.max(0, reply[at + 2] ?? 0);
  return {
    allowed: retryAfterMs === 0,
    limit: terms.limit,
    used: use < 0 ? -1 - use : use,
    remaining: use < 0 ? 0 : Math.max(0, terms.capacity - use),
    resetMs: reset < 0 ? retryAfterMs : reset,
    retryAfterMs,
  };
}

export const isBlockedAt = (reply: number[], at: number): boolean => (reply[at] ?? 0) < 0;

export const ticketAt = (reply: number[], at: number): number => Math.max(0, -(reply[at + 1] ?? 0));

export const delayAt = (reply: number[], at: number): number => Math.max(0, -(reply[at + 2] ?? 0));
