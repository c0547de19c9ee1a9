/** A result that is synchronous whenever it can be, since a promise costs more than a decision. */
export type MaybePromise<T> = T | Promise<T>;

export function isThenable(value: unknown): value is PromiseLike<unknown> {
  // Looking a property up on values of many types is slow, and most of them are primitives.
  if (typeof value !== 'object' && typeof value !== 'function') return false;
  return typeof (value as { then?: unknown } | null)?.then === 'function';
}

type Mapper<Item, Context, Result> = (item: Item, context: Context) => Result | PromiseLike<Result>;

/** Maps, and stays synchronous unless a result is a promise. No rejection goes unhandled. */
export function mapSettled<Item, Context, Result>(
  items: readonly Item[],
  map: Mapper<Item, Context, Result>,
  context: Context,
): MaybePromise<Result[]> {
  const results = new Array<Result>(items.length);
  for (let index = 0; index < items.length; index++) {
    const result = map(items[index] as Item, context);
    if (isThenable(result)) {
      return mapRest([...results.slice(0, index), result], items, map, context);
    }
    results[index] = result;
  }
  return results;
}

/** Goes on with a mapping whose last result so far is a promise. */
export function mapRest<Item, Context, Result>(
  begun: (Result | PromiseLike<Result>)[],
  items: readonly Item[],
  map: Mapper<Item, Context, Result>,
  context: Context,
): Promise<Result[]> {
  const rest = items.slice(begun.length).map(async (item) => await map(item, context));
  return Promise.all([...begun, ...rest]);
}

export function andThen<Value, Result>(
  value: MaybePromise<Value>,
  next: (value: Value) => MaybePromise<Result>,
): MaybePromise<Result> {
  return isThenable(value) ? value.then(next) : next(value);
}
