/** What one key has spent. All zeros is a key never seen, and so is one past `expiresAt`. */
export interface Usage {
  /** When all of it has come back. */
  expiresAt: number;
  amount: number;
  /** A further moment, whose meaning is the algorithm's. */
  mark: number;
  /** Whatever does not fit in the numbers above. */
  extra: number[] | undefined;
}

/** In place of a charge's time: refund whatever was charged last. */
export const LATEST = -1;

/** Arithmetic alone, in whole milliseconds. Each algorithm has a Lua twin beside it. */
export interface Algorithm {
  /** Permits in use. It may drop from `usage` what has come back; call it before the others. */
  used(usage: Usage, now: number, limit: number): number;
  /** The time until only `target` permits are in use, given that more are now. */
  msUntil(usage: Usage, now: number, limit: number, target: number): number;
  /** Spends permits, whether or not they fit. Returns how long the call must wait its turn. */
  take(usage: Usage, now: number, limit: number, cost: number): number;
  /** `chargedAt` is the time of the `take` plus its wait, or `LATEST`. */
  refund(usage: Usage, now: number, limit: number, cost: number, chargedAt: number): void;
}

export function clearUsage(usage: Usage): void {
  usage.expiresAt = usage.amount = usage.mark = 0;
  usage.extra = undefined;
}
