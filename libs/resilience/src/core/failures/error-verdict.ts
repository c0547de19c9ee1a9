/** Whether one breaker, by its own classifier, took an error for a failure. */
interface CircuitVerdict {
  /** The breaker's public name. */
  readonly circuit: string;
  readonly failure: boolean;
}

/** What was made of an error. Plain data, so it can leave the process with a job's error. */
export type ErrorVerdict = (CircuitVerdict | { readonly circuit?: undefined }) & {
  /** What `isDependencyFailure` said of the original. */
  readonly failureByDefault?: boolean;
  /** What `retryAfterMs` said of the original. */
  readonly retryAfterMs?: number;
  /** The status with which the dependency answered. */
  readonly status?: number | undefined;
};

const verdicts = new WeakMap<object, ErrorVerdict>();

/** A copy of an error loses what classifiers look at, so the verdict on the original goes with it. */
export function attachVerdict(error: unknown, verdict: ErrorVerdict | undefined): void {
  if (verdict && typeof error === 'object' && error !== null) {
    verdicts.set(error, { ...verdicts.get(error), ...verdict });
  }
}

export function verdictOn(error: unknown): ErrorVerdict | undefined {
  return verdicts.get(error as object);
}
