/** A result that is synchronous whenever it can be, since a promise costs more than a decision. */
export type MaybePromise<T> = T | Promise<T>;

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  return typeof (value as Partial<PromiseLike<unknown>> | undefined)?.then === 'function';
}

/** Maps, and stays synchronous unless a result is a promise. No rejection goes unhandled. */
export function mapSettled<Item, Result>(
  items: readonly Item[],
  map: (item: Item) => Result | PromiseLike<Result>,
): MaybePromise<Result[]> {
  const results: Result[] = [];
  for (const item of items) {
    const result = map(item);
    if (isThenable(result)) {
      const rest = items.slice(results.length + 1).map(async (later) => await map(later));
      return Promise.all([result, ...rest]).then((settled) => results.concat(settled));
    }
    results.push(result);
  }
  return results;
}

export function andThen<Value, Result>(
  value: MaybePromise<Value>,
  next: (value: Value) => MaybePromise<Result>,
): MaybePromise<Result> {
  return isThenable(value) ? value.then(next) : next(value);
}
