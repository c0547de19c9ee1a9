/** What a breaker made of an error. Plain data, so it can leave the process with a job's error. */
export interface ErrorVerdict {
  /** The breaker's public name. */
  readonly circuit: string;
  readonly failure: boolean;
}

const verdicts = new WeakMap<object, ErrorVerdict>();

/** A copy of an error loses what classifiers look at, so the verdict on the original goes with it. */
export function attachVerdict(error: unknown, verdict: ErrorVerdict | undefined): void {
  if (verdict && typeof error === 'object' && error !== null) verdicts.set(error, verdict);
}

export function verdictOn(error: unknown): ErrorVerdict | undefined {
  return verdicts.get(error as object);
}
