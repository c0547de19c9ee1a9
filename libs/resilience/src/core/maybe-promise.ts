/** A result that is synchronous whenever it can be, since a promise costs more than a decision. */
export type MaybePromise<T> = T | Promise<T>;

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  // Looking a property up on values of many types is slow, and most of them are primitives.
  if (typeof value !== 'object' && typeof value !== 'function') return false;
  return typeof (value as { then?: unknown } | null)?.then === 'function';
}

/** Calls an option. An error becomes a rejection, so it cannot leave another's promise unhandled. */
export function valueOf(
  option: (...args: unknown[]) => unknown,
  args: readonly unknown[],
): unknown {
  try {
    return option(...args);
  } catch (error) {
    return Promise.reject(error);
  }
}

export function andThen<Value, Result>(
  value: MaybePromise<Value>,
  next: (value: Value) => MaybePromise<Result>,
): MaybePromise<Result> {
  return isThenable(value) ? value.then(next) : next(value);
}
