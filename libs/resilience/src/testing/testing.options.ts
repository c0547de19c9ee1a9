import type { ManualClock } from './manual-clock.js';

export interface ResilienceTestingOptions {
  /** The time of every policy that runs in this process. Default: real time. */
  clock?: ManualClock;
  /** Options are still checked, but no policy acts and Redis is not contacted. Default: `false`. */
  policiesOff?: boolean;
}

export interface DelayOptions {
  /** How many calls are affected. Default: all, until `clear`. */
  times?: number;
}

export interface FailureOptions extends DelayOptions {
  /** What the calls reject with. Default: an error that counts as a dependency's failure. */
  error?: unknown;
}
