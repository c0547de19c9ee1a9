import type { RateLimitPolicy } from './rate-limit-policy.js';
import type { RateLimitDecision } from './rate-limit.options.js';

/** The store that a charge was spent in. */
export interface ChargeHolder {
  release(charge: Charge): void;
  /** The call ended and keeps its charge, which may start a block. */
  confirm?(charge: Charge): void;
}

/** One rule's part in one call. */
export class Charge {
  /** Absent if the store failed and no local limit stood in, or another rule's refusal was known. */
  decision: RateLimitDecision | undefined = undefined;
  /** Whether being over the limit starts the policy's block. */
  refusalBlocks: boolean;
  storeFailed = false;
  holder: ChargeHolder | undefined = undefined;
  /** By the holder's clock, when the call may go on. */
  chargedAt = 0;
  delayMs = 0;

  constructor(
    readonly policy: RateLimitPolicy,
    readonly key: string,
    readonly limit: number,
    readonly cost: number,
  ) {
    this.refusalBlocks = policy.refusalBlocks;
  }

  get refuses(): boolean {
    return this.decision?.allowed === false && !this.policy.settings.shadow;
  }

  get retryAfterMs(): number {
    return this.decision?.retryAfterMs ?? 0;
  }

  hold(holder: ChargeHolder, now: number, delayMs: number): void {
    this.holder = holder;
    this.chargedAt = now + delayMs;
    this.delayMs = delayMs;
  }
}

/** The outcome of one stage of charges. */
export interface Verdict {
  /** Of the charges that refuse, the one with the longest wait; or else one whose store failed. */
  readonly refusedBy: Charge | undefined;
  /** It is refused because Redis failed a policy that has `onStoreError: 'deny'`. */
  readonly storeUnavailable: boolean;
  /** How long an admitted call must wait its turn in a leaky bucket. */
  readonly delayMs: number;
}

/** A change made by hand. `amount` is a refund's permits or a block's milliseconds. */
export interface Adjustment {
  readonly action: 'peek' | 'refund' | 'reset' | 'block';
  readonly amount: number;
}
