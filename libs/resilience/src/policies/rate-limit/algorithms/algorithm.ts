/** What one key has spent. All zeros is a key never seen, and so is one past `expiresAt`. */
export interface Usage {
  /** When all of it has come back. */
  expiresAt: number;
  amount: number;
  /** A further moment, whose meaning is the algorithm's. */
  mark: number;
  /** Whatever does not fit in the numbers above. */
  extra: number[] | string | undefined;
}

/** A call that does not fit yet, or has others before it. */
export interface Demand {
  readonly capacity: number;
  readonly cost: number;
  /** The permits that earlier callers wait for. */
  readonly ahead: number;
}

/** In place of a charge's time: refund whatever was charged last. */
export const LATEST = -1;

/** Arithmetic alone, in whole milliseconds. `rate` is the permits that come back in a window. */
export interface Algorithm {
  /** Permits in use. It may drop from `usage` what has come back; call it before the others. */
  used(usage: Usage, now: number, rate: number): number;
  /** The time until only `target` permits are in use, given that more are now. */
  msUntil(usage: Usage, now: number, rate: number, target: number): number;
  /** The time until a waiting call's turn, or 0. Exact when all who wait have one cost. */
  msUntilTurn(usage: Usage, now: number, rate: number, demand: Demand): number;
  /**
   * Spends permits, whether or not they fit, counting them from `from`: now, or a moment later.
   * Returns how long the call must be delayed.
   */
  take(usage: Usage, now: number, rate: number, cost: number, from: number): number;
  /** `chargedAt` is the `from` of the `take` plus its delay, or `LATEST`. */
  refund(usage: Usage, now: number, rate: number, cost: number, chargedAt: number): void;
}

/**
 * An `Algorithm` in Lua: the body of a function that returns a table of the same five members. Each
 * gets the `usage` and the step's `terms`, and sees Redis's time as `now`.
 */
export type LuaAlgorithm = string;

export function clearUsage(usage: Usage): void {
  usage.expiresAt = usage.amount = usage.mark = 0;
  usage.extra = undefined;
}
