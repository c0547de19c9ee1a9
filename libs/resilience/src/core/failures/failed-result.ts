import { isFailureResponse } from './failure-response.js';

// eslint-disable-next-line @typescript-eslint/no-explicit-any -- the app knows its own results
export type ResultPredicate = (value: any) => boolean;

/**
 * Stands for a returned value that counts as a failure, where an error is expected: in a fallback,
 * `retryIf`, `onRetry` and events. It is never thrown at a caller, who gets the value itself.
 */
export class FailedResultError extends Error {
  override readonly name = 'FailedResultError';
  /** What the method returned. */
  declare readonly result: unknown;
  /** The same value, if it is an HTTP client's response with a failing status. */
  declare readonly response: unknown;

  constructor(result: unknown) {
    const response = isFailureResponse(result) ? (result as Record<string, number>) : undefined;
    const status = response?.status ?? response?.statusCode;
    super(`The method returned ${status ? `a response with status ${status}` : 'a failure'}`);
    // Not enumerable, so that logging the error does not log a body.
    Object.defineProperties(this, { result: { value: result }, response: { value: response } });
  }
}
