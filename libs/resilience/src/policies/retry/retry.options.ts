import type { ResultPredicate } from '../../core/failures/failed-result.js';
import type { ErrorPredicate } from '../../core/failures/failure-classification.js';
import type { Duration, Flag, Numeric } from '../../core/option-schemas.js';

/** The bounds of the pause between attempts. */
export interface BackoffOptions {
  /** The shortest pause. Default: `'100ms'`, or `max` if that is shorter. */
  min?: Duration;
  /** The longest pause. A longer `Retry-After` ends the retries. Default: `'5s'`, or `min` if that is longer. */
  max?: Duration;
}

/** How many retries a policy may make over all of its calls. */
export interface RetryBudgetOptions {
  /** Retries allowed, as a share of the calls in the window. Default: 20. */
  percentage?: Numeric;
  /** How far back the budget looks. Default: `'10s'`. */
  window?: Duration;
  /** Retries allowed in a window however few the calls. Default: 100. */
  minRetries?: Numeric;
}

/** What `onRetry` is told. */
export interface RetryInfo {
  /** The attempt that failed, from 1. */
  attempt: number;
  /** What it threw, or a `FailedResultError` for what it returned. */
  error: unknown;
  /** The pause before the next attempt. */
  delayMs: number;
}

/** The options of `@Retry`, and of an entry in the module's `retries`. */
export interface RetryOptions {
  /** Places that give the same name share one budget. Default: a budget for each method. */
  name?: string;
  /** Runs of the method, the first one included. Default: 3. */
  attempts?: Numeric;
  /**
   * The pause between runs, which doubles, with jitter. A bare duration is `min`, and a function
   * gives each pause itself. Default: 100 ms to 5 s.
   */
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- the app knows its own errors
  backoff?: BackoffOptions | Duration | ((attempt: number, error: any) => Duration);
  /** Whether an error is worth another run. Default: what the method's breaker calls a failure. */
  retryIf?: ErrorPredicate;
  /** Whether a returned value is. Default: the breaker's, or a response with a 5xx, 408 or 429. */
  isFailureResult?: ResultPredicate;
  /** Is told before each pause. It is not awaited, and what it throws is logged. */
  onRetry?: (retry: RetryInfo) => unknown;
  /** Retries after a `CallTimeoutError`, when the first run may still be going. Default: `false`. */
  retryOnTimeout?: Flag;
  /** Caps retries over all calls, or `false`. Default: 20% of the calls in 10 s, at least 100. */
  budget?: RetryBudgetOptions | false;
}
