import { isThenable } from '../maybe-promise.js';
import { ignore } from '../promises.js';
import type { ResultPredicate } from './failed-result.js';
import { isDependencyFailure, type ErrorPredicate } from './failure-classification.js';
import { isFailureResponse } from './failure-response.js';

/** Tells which errors and which returned values are failures. Neither test throws. */
export interface Classifier {
  readonly isFailure: ErrorPredicate;
  readonly isFailureResult: ResultPredicate;
}

export const DEFAULT_CLASSIFIER: Classifier = {
  isFailure: isDependencyFailure,
  isFailureResult: isFailureResponse,
};

/** The app's own test, if it has one. Where that throws or gives a promise, `otherwise` decides. */
export function guardedTest(
  option: string,
  test: ((subject: unknown) => unknown) | undefined,
  otherwise: (subject: unknown) => boolean,
  report: (mistake: Error) => void,
): (subject: unknown) => boolean {
  if (!test) return otherwise;
  return (subject) => {
    try {
      const answer = test(subject);
      if (!isThenable(answer)) return Boolean(answer);
      answer.then(undefined, ignore);
      report(new Error(`${option} must answer at once but gave a promise, so the default decided`));
    } catch (cause) {
      report(new Error(`${option} threw, so the default decided`, { cause }));
    }
    return otherwise(subject);
  };
}
