import { types } from 'node:util';
import * as v from 'valibot';
import { accepting, readFlag, readFunction, type Schema } from './option-schemas.js';

/** An option that `false` turns off, which reads as `undefined`. */
export function orOff<T>(schema: Schema<T>): Schema<T | undefined> {
  const off = v.pipe(
    v.unknown(),
    v.transform(() => undefined),
  );
  return v.lazy((input) => (readFlag(input) === false ? off : schema));
}

/** A function whose answer is needed at once: an `async` one would give a promise, always truthy. */
export function syncCallback<F extends (...args: never[]) => unknown>(): Schema<F> {
  return accepting('a function that is not async', (value) =>
    types.isAsyncFunction(value) ? undefined : readFunction<F>(value),
  );
}
