/**
 * An `Algorithm` as pieces of Lua. They are pasted into the script's loop, since Redis would have
 * to build every function anew on each call. They work on its variables: the key's `expiresAt`,
 * `amount` and `mark`, and the step's `now`, `window`, `limit` and `quantity`.
 */
export interface LuaAlgorithm {
  /** Sets `used`. */
  readonly used: string;
  /** Sets `ms`, given `target`. */
  readonly msUntil: string;
  /** Spends `quantity`, and may set `delay`. */
  readonly take: string;
  /** Gives back `quantity`, given `chargedAt`. */
  readonly refund: string;
}

export const CLEAR_USAGE = 'expiresAt, amount, mark, logged, first, last = 0, 0, 0, 0, 1, 0';
