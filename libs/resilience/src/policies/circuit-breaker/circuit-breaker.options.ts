import type { ResultPredicate } from '../../core/failures/failed-result.js';
import type { ErrorPredicate } from '../../core/failures/failure-classification.js';
import type { Duration, Flag, Numeric } from '../../core/option-schemas.js';

// eslint-disable-next-line @typescript-eslint/no-explicit-any -- a decorator cannot see its method's types
type OfArguments<Result> = (...args: any[]) => Result;

/** When slow calls open a circuit. */
export interface SlowCallOptions {
  /** A call that takes longer than this is slow. Must be shorter than `timeout`. */
  after: Duration;
  /** The circuit opens at this share of slow calls in the window. Default: 50. */
  thresholdPercentage?: Numeric;
}

/** The options of `@CircuitBreaker`, and of an entry in the module's `circuits`. */
export interface CircuitBreakerOptions {
  /** Places that give the same name share one circuit. Default: a circuit for each method. */
  name?: string;
  /**
   * The longest a call may take, or `false`. For a stream, the longest wait for each value.
   * Default: `'10s'`.
   */
  timeout?: Duration | false;
  /** The circuit opens at this share of failures in the window. Default: 50. */
  errorThresholdPercentage?: Numeric;
  /** Finished calls that the window must hold before a share opens the circuit. Default: 5. */
  volumeThreshold?: Numeric;
  /** How far back the shares look. Default: `'10s'`. */
  window?: Duration;
  /** Also opens after this many failures in a row, however far apart, or `false`. Default: 5. */
  consecutiveFailures?: Numeric | false;
  /** Also opens when too many calls are slow. Default: off. */
  slowCall?: SlowCallOptions | false;
  /**
   * Time open before a trial call, shortened at random by up to a tenth. Default: a second, which
   * doubles after each failed trial, up to 30 s.
   */
  resetTimeout?: Duration;
  /** Trial calls that must all succeed for the circuit to close. Default: 1. */
  halfOpenProbes?: Numeric;
  /** Whether an error counts against the dependency. Default: `isDependencyFailure`. */
  isFailure?: ErrorPredicate;
  /** Whether a returned value does. Default: an HTTP client's response with a 5xx, 408 or 429. */
  isFailureResult?: ResultPredicate;
  /**
   * Answers in place of a failure, a timeout or an open circuit: a method's name, or a function.
   * It gets all of the method's declared parameters, then the error. Default: none.
   */
  fallback?: string | OfArguments<unknown>;
  /** Gives each host or tenant its own circuit, from the call's arguments. Default: one circuit. */
  key?: OfArguments<string | number | bigint | null | undefined>;
  /** Opens and closes on every instance together, through Redis. Default: `false`. */
  shared?: Flag;
  /** While open, the instance is not ready, instead of degraded. Default: `false`. */
  critical?: Flag;
}
