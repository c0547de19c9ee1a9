import { LATEST } from '../../algorithms/algorithm.js';
import { ALGORITHMS } from '../../algorithms/algorithms.js';
import { sliceOf } from '../../algorithms/sliding-window.js';
import type { Adjustment } from '../../charge.js';
import { capacityOf, type RateLimitSettings } from '../../rate-limit.settings.js';

/**
 * `record` spends whether or not it fits. `blockIfSpent` starts the policy's block if the step
 * before it left less than its amount.
 */
export type Action = Adjustment['action'] | 'take' | 'record' | 'blockIfSpent';

/** What a step does to its key. Steps in a batch that have the same terms send them once. */
export class Terms {
  readonly json: string;

  constructor(
    settings: RateLimitSettings,
    readonly action: Action,
    readonly limit: number,
    /** A cost, or the length of a block. */
    readonly amount: number,
    readonly blockMs = 0,
    chargedAt = LATEST,
  ) {
    const { algorithm, windowMs, shadow } = settings;
    const slice = algorithm === 'fixed-window' ? 1 : sliceOf(windowMs);
    const rule = [ALGORITHMS[algorithm].tag, windowMs, slice, limit, capacityOf(settings, limit)];
    this.json = JSON.stringify([...rule, blockMs, shadow, action, amount, chargedAt]);
  }
}
