import { ResilienceError, isRefusal } from '../errors.js';
import { byClient, findInCauses } from './clients.js';
import {
  byAbortReason,
  byHttpStatus,
  fieldsOf,
  isA,
  isBadCall,
  matches,
  type Fields,
} from './error-fields.js';
import { verdictOn, type ErrorVerdict } from './error-verdict.js';
import { retryAfterMs } from './retry-after.js';

/** A test of an error that a protected method threw. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- the app knows its own errors
export type ErrorPredicate = (error: any) => boolean;

const BUG_NAME = /^(Type|Range|Reference|Syntax|URI|Eval|Assertion|Empty|ResilienceConfig)Error$/;
const VALIDATION_NAME = /^(\$?Zod|Vali|\w*Validation)Error$/;

function isOwnMistake(error: Fields): boolean {
  // class-validator rejects with a list.
  const first = Array.isArray(error) ? fieldsOf(error[0]) : error;
  return (
    isBadCall(error) ||
    matches(error.name, BUG_NAME) ||
    matches(first.name, VALIDATION_NAME) ||
    isA(first, VALIDATION_NAME)
  );
}

function byGeneralRules(error: Fields): boolean | undefined {
  const { status, statusCode } = fieldsOf(error.response);
  const verdict = byHttpStatus(error.status, error.statusCode, status, statusCode);
  if (verdict !== undefined) return verdict;
  if (error.name === 'AbortError' || matches(error.code, /^(ABORT_ERR|ERR_CANCELED)$/)) {
    return byAbortReason(error.cause);
  }
  return isOwnMistake(error) ? false : undefined;
}

function judge(error: Fields): boolean | undefined {
  if (error instanceof ResilienceError) return !isRefusal(error);
  // An app's exception may have any `code`, which an entry could take for its client's.
  const stated = isA(error, /^HttpException$/) ? byHttpStatus(error.status) : undefined;
  return verdictOn(error)?.failureByDefault ?? stated ?? byClient(error) ?? byGeneralRules(error);
}

/**
 * The default test of whether an error tells of trouble in a dependency. An error that no rule
 * knows is judged by its `cause`, and is a failure if it has none.
 *
 * @example
 * ```ts
 * @CircuitBreaker({ isFailure: (error) => !(error instanceof CardDeclined) && isDependencyFailure(error) })
 * ```
 */
export function isDependencyFailure(error: unknown): boolean {
  return findInCauses(error, judge) ?? true;
}

/** All that was made of an error, to be given to its copy in another process with `attachVerdict`. */
export function verdictForCopy(error: unknown): ErrorVerdict {
  return {
    ...verdictOn(error),
    failureByDefault: isDependencyFailure(error),
    retryAfterMs: retryAfterMs(error),
  };
}
