import type { Duration, Flag, Numeric } from '../../core/option-schemas.js';
import type { PriorityLevel } from '../../core/priority.js';

/** Gets `(request, context)` on a route, and the method's arguments on a service. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- the user's function names its own parameter types
export type CallFunction<Result> = (...args: any[]) => Result;

export type Overflow = 'reject' | 'drop-oldest' | 'defer';

/** How long, and how many, finished jobs can be looked up. */
export interface KeepOptions {
  /** Default: `'1h'`. */
  age?: Duration;
  /** Of completed jobs, and again of the others. Default: 10,000. */
  count?: Numeric;
}

/** The options that a place of use may give beside a queue's name. */
export interface BackpressureUseOptions {
  /** Higher calls start first, and `'low'` is shed first. Default: `'normal'`. */
  priority?: PriorityLevel | CallFunction<PriorityLevel | undefined>;
  /**
   * With `'result'` the caller awaits the result. With `'accepted'` it gets `{ jobId }` at once, and
   * a route answers 202; `durable` must then be stated. Default: `'result'`.
   */
  respond?: 'result' | 'accepted';
}

/** The options of `@Backpressure`, and of an entry in the module's `queues`. */
export interface BackpressureOptions extends BackpressureUseOptions {
  /** The same name means the same queue. Default: a queue of the method's own. */
  name?: string;
  /**
   * Calls running at once (fleet-wide when shared or durable), or `'adaptive'`. With `key` it may be
   * a function, also an async one. Default: 8.
   */
  concurrency?: Numeric | CallFunction<Numeric | Promise<Numeric>>;
  /** Gives a call's key, such as its tenant. Each has its own slots and waiters. Default: none. */
  key?: CallFunction<unknown>;
  /** Calls waiting, not counting those running; 0 makes a plain bulkhead. Default: 1000. */
  maxDepth?: Numeric;
  /**
   * A call that has waited this long is refused and never runs; `false` sets no limit.
   * Default: `'10s'` for a caller that awaits the result, and none for an accepted job.
   */
  maxWait?: Duration | false;
  /** The longest run. The slot stays taken until the work has really ended. Default: none. */
  timeout?: Duration | false;
  /** What a full queue does with one more call. Default: `'reject'`. */
  overflow?: Overflow;
  /** With `overflow: 'defer'`, how many more calls are parked. Default: `maxDepth`. */
  maxDeferred?: Numeric;
  /** Gives a call's tenant. Tenants are served in turn, and the largest gives way. Default: none. */
  fairBy?: CallFunction<unknown>;
  /** Makes calls BullMQ jobs, run by any instance's worker. Default: `false`. */
  durable?: Flag;
  /** Makes `concurrency` hold for the whole fleet. Calls still run here. Default: `false`. */
  shared?: Flag;
  /** While Redis is down: limit each instance, allow every call, or 503. Default: `'local'`. */
  onStoreError?: 'local' | 'allow' | 'deny';
  /** Gives a job's owner. `job(id, { owner })` then finds only that owner's. Default: none. */
  owner?: CallFunction<unknown>;
  /**
   * Within `keep`, a job with the same key and owner gets the first one's id. If that one failed,
   * expired or was dropped, it runs again. Default: none.
   */
  idempotencyKey?: CallFunction<unknown>;
  /** Runs of a job that throws. Default: 1. */
  attempts?: Numeric;
  /**
   * The pauses between an accepted job's `attempts`, which double from `min` to `max`, or a function
   * that gives each. An error's `Retry-After` lengthens one. Default: from `'10s'` to `'1h'`.
   */
  backoff?:
    Duration | { min?: Duration; max?: Duration } | ((attempt: number, error: unknown) => Duration);
  /** An accepted job starts no sooner than this. A function may also give a `Date`. Default: none. */
  delay?: Duration | CallFunction<Duration | Date | undefined>;
  /** `{ age, count }`, or just the age. Default: `'1h'` and 10,000. */
  keep?: Duration | KeepOptions;
  /** `false` makes this instance only a producer for a durable queue. Default: `true`. */
  worker?: Flag;
  /** How soon a dead instance's slots or jobs go to others. Default: `'15s'`; durable, `'30s'`. */
  stallTimeout?: Duration;
}
