import type { ErrorPredicate } from '../../core/failures/failure-classification.js';
import type { Duration, Flag, Numeric } from '../../core/option-schemas.js';

export interface BackoffOptions {
  /** The shortest pause. Default: `'100ms'`, or `max` if that is shorter. */
  min?: Duration;
  /** The longest pause. A longer `Retry-After` ends the retries. Default: `'5s'`, or `min` if that is longer. */
  max?: Duration;
}

export interface RetryBudgetOptions {
  /** Retries allowed, as a share of the calls in the window. Default: 20. */
  percentage?: Numeric;
  /** How far back the budget looks. Default: `'10s'`. */
  window?: Duration;
  /** Retries allowed in a window however few the calls. Default: 3. */
  minRetries?: Numeric;
}

export interface RetryOptions {
  /** Places that give the same name share one budget. Default: a budget for each method. */
  name?: string;
  /** Runs of the method, the first one included. Default: 3. */
  attempts?: Numeric;
  /** The pause between runs, which doubles, with jitter. A bare duration is `min`. Default: 100 ms to 5 s. */
  backoff?: BackoffOptions | Duration;
  /** Whether an error is worth another run. Default: what the method's breaker calls a failure. */
  retryIf?: ErrorPredicate;
  /** Retries after a `CallTimeoutError`, when the first run may still be going. Default: `false`. */
  retryOnTimeout?: Flag;
  /** Caps retries over all calls, or `false`. Default: 20% of the calls in 10 s, at least 3. */
  budget?: RetryBudgetOptions | false;
}
