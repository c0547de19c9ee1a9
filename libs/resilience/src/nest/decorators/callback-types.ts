// Types that hold the callbacks in a policy's options against the function that it protects. They
// refuse only what cannot be right, and a callback whose parameters have no types always passes.
import type { ExecutionContext } from '@nestjs/common';

/** The options whose functions are given a call's arguments. */
export interface CallbackNames {
  circuit: 'key' | 'fallback';
  queue: 'priority' | 'concurrency' | 'key' | 'fairBy' | 'owner' | 'idempotencyKey' | 'delay';
  rateLimit: 'limit' | 'key' | 'cost' | 'skip' | 'label';
}

/**
 * `Options`, from which TypeScript infers the callbacks as `Given`. Inferring all the options would
 * let a misspelt one pass.
 */
export type WithCallbacks<Options, Names, Given> =
  Options | (Options & { [Name in keyof Given & Names]: Given[Name] });

/** The values of the options that may be callbacks. */
export type ValuesOf<Given> = Given extends object
  ? Given[keyof Given & CallbackNames[keyof CallbackNames]]
  : never;

/** TypeScript compares a method's parameters both ways, so they may be wider or narrower. */
type MethodOf<Args extends unknown[]> = { method(...args: Args): unknown }['method'];

/** A function whose first parameters fit `Args`. The first form is for `Args` that are generic. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- a callback may leave out the last ones
type Taking<Args extends unknown[]> = MethodOf<Args> | MethodOf<[...Args, ...any[]]>;

/** A function that fits every callback in the union `Values`, and `unknown` if there is none. */
export type Fitting<Values> = (
  Values extends (...args: infer Args) => unknown ? (method: Taking<Args>) => void : never
) extends (method: infer All) => void
  ? All
  : unknown;

/** On a handler these get the request and its context, and no type says what is a handler. */
export type UnlessForRequest<Values> = Exclude<Values, MethodOf<[object, ExecutionContext]>>;

/**
 * A decorator for a class, or for a method that fits `Method`. Only `@` gives the key as a literal,
 * so code that applies a decorator by hand is not checked.
 */
export type DecoratorFor<Method> = ClassDecorator &
  (<Key extends string | symbol>(
    target: object,
    key: Key,
    descriptor: string extends Key ? PropertyDescriptor : { value?: Method },
  ) => void);
