import type { Readable } from 'node:stream';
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

/** Judges by the app's own test if it has one. Where that trips over a value, the default decides. */
export function isFailedResult(value: unknown, custom: ResultPredicate | undefined): boolean {
  try {
    return (custom ?? isFailureResponse)(value);
  } catch {
    return isFailureResponse(value);
  }
}

interface WithBody {
  body?: unknown;
  data?: unknown;
}

function ignore(): void {
  // Nobody wants the body, nor to hear that it broke.
}

/** Frees the connection behind an error's response, which nobody is going to read. */
export function releaseResponse(error: unknown): void {
  try {
    const { response, result = response } = error as Partial<FailedResultError>;
    const { body, data } = result as WithBody;
    // Only `node:http` has the response itself for a body.
    const stream = (body ?? data ?? result) as Partial<ReadableStream & Readable>;
    // The app's own result may have a `cancel` or `destroy` that means something else.
    if (typeof stream.getReader === 'function') stream.cancel?.().catch(ignore);
    else if (typeof stream.pipe === 'function') stream.on?.('error', ignore).destroy();
  } catch {
    // It has no response.
  }
}
