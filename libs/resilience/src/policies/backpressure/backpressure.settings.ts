import * as v from 'valibot';
import { backoffSchema } from '../../core/backoff.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import {
  accepting,
  callback,
  duration,
  flag,
  oneOf,
  optionsObject,
  type Schema,
  parseOptions,
  readDuration,
  readFlag,
  readFunction,
  readWholeNumber,
  readWord,
  show,
  syncCallback,
  wholeNumber,
} from '../../core/option-schemas.js';
import type { RawOptions } from '../../core/policy.js';
import { PRIORITIES } from '../../core/priority.js';
import type { CallFunction } from './backpressure.options.js';

export type QueueSettings = Readonly<ReturnType<typeof toSettings>>;
export type UseSettings = Pick<QueueSettings, 'priority' | 'respond'>;

const DEFAULT_MAX_WAIT_MS = 10_000;
/** A job may block its event loop for as long as on a plain BullMQ worker. */
const DEFAULT_STALL_TIMEOUT_MS = { shared: 15_000, durable: 30_000 };
/** Five attempts then outlast an outage of some minutes. */
const DEFAULT_BACKOFF = { min: 10_000, max: 3_600_000 };
const DEFAULT_KEEP = { age: 3_600_000, count: 10_000 };

const concurrency = accepting(
  "a whole number of at least 1, or 'adaptive', or a function",
  (value) =>
    readWord(value, ['adaptive']) ??
    readWholeNumber(value, 1) ??
    readFunction<CallFunction<unknown>>(value),
);

const timeLimit = accepting("a duration of at least 1ms (such as '10s'), or false", (value) =>
  readFlag(value) === false ? false : readDuration(value),
);

const priority = accepting(
  `one of ${PRIORITIES.map(show).join(', ')}, or a function`,
  (value) => readWord(value, PRIORITIES) ?? readFunction<CallFunction<unknown>>(value),
);

const delay = accepting(
  "a duration (such as '10m'), or a function",
  (value) => readDuration(value, 0) ?? readFunction<CallFunction<unknown>>(value),
);

const keepBoth = optionsObject({
  age: v.optional(duration(), DEFAULT_KEEP.age),
  count: v.optional(wholeNumber(1), DEFAULT_KEEP.count),
});

const keepAge = v.pipe(
  duration(),
  v.transform((age) => ({ ...DEFAULT_KEEP, age })),
);

const useEntries = {
  priority: v.optional(priority),
  respond: v.optional(oneOf(['result', 'accepted'])),
};

const useSchema = optionsObject(useEntries);

const queueOptions = optionsObject({
  concurrency: v.optional(concurrency, 8),
  maxDepth: v.optional(wholeNumber(0), 1000),
  maxWait: v.optional(timeLimit),
  timeout: v.optional(timeLimit),
  overflow: v.optional(oneOf(['reject', 'drop-oldest', 'defer']), 'reject'),
  maxDeferred: v.optional(wholeNumber(0)),
  key: v.optional(callback<CallFunction<unknown>>()),
  fairBy: v.optional(syncCallback<CallFunction<unknown>>()),
  owner: v.optional(syncCallback<CallFunction<unknown>>()),
  idempotencyKey: v.optional(syncCallback<CallFunction<unknown>>()),
  shared: v.optional(flag, false),
  onStoreError: v.optional(oneOf(['local', 'allow', 'deny'])),
  durable: v.optional(flag),
  attempts: v.optional(wholeNumber(1), 1),
  backoff: v.optional(backoffSchema(DEFAULT_BACKOFF)),
  delay: v.optional(delay),
  keep: v.optional(
    v.lazy((input) => (typeof input === 'object' ? keepBoth : keepAge)),
    DEFAULT_KEEP,
  ),
  worker: v.optional(flag, true),
  stallTimeout: v.optional(duration(500)),
  ...useEntries,
});

export const queueSchema: Schema<QueueSettings> = v.pipe(
  queueOptions,
  v.check(
    ({ maxDeferred, overflow }) => maxDeferred === undefined || overflow === 'defer',
    "maxDeferred needs overflow: 'defer'",
  ),
  v.check(
    ({ durable, attempts }) => durable !== undefined || attempts === 1,
    'attempts is for jobs (@Retry repeats a call in this process), and needs durable to be stated',
  ),
  v.check(
    ({ backoff, attempts }) => !backoff || attempts > 1,
    'backoff needs attempts of 2 or more',
  ),
  v.check(({ durable, worker }) => durable === true || worker, 'worker: false needs durable: true'),
  v.check(
    ({ durable, shared, stallTimeout }) => durable === true || shared || stallTimeout === undefined,
    'stallTimeout needs durable: true or shared: true',
  ),
  v.check(({ shared, onStoreError }) => shared || !onStoreError, 'onStoreError needs shared: true'),
  v.check(
    ({ durable, shared }) => !(durable && shared),
    'shared cannot go with durable, whose concurrency holds for the whole fleet already',
  ),
  v.check(
    ({ durable, key, fairBy, overflow }) => !(durable && key) || (!fairBy && overflow === 'reject'),
    'in a durable queue, key cannot go with fairBy or overflow: each key waits in order, and refuses when full',
  ),
  v.check(
    ({ concurrency, key }) => typeof concurrency !== 'function' || key !== undefined,
    'concurrency as a function needs key',
  ),
  v.check(
    ({ concurrency, key, shared, durable }) =>
      concurrency !== 'adaptive' || !(key ?? (shared || durable)),
    "concurrency cannot be 'adaptive' in a durable queue, or with shared or key: it is measured for one set of slots in one process. Give a number",
  ),
  v.transform(toSettings),
);

/** Of the time limits, `undefined` means none. */
function toSettings(parsed: v.InferOutput<typeof queueOptions>) {
  const { concurrency, maxWait, timeout, maxDeferred, keep, stallTimeout, ...rest } = parsed;
  const statedMaxWaitMs = maxWait === false ? undefined : maxWait;
  return {
    ...rest,
    concurrency: typeof concurrency === 'function' ? 0 : concurrency,
    /** Set if the option is a function, which then stands in place of `concurrency`. */
    concurrencyOf: typeof concurrency === 'function' ? concurrency : undefined,
    onStoreError: rest.onStoreError ?? 'local',
    maxDeferred: rest.overflow === 'defer' ? (maxDeferred ?? rest.maxDepth) : 0,
    /** For a caller that awaits the result. */
    maxWaitMs: maxWait === undefined ? DEFAULT_MAX_WAIT_MS : statedMaxWaitMs,
    /** For an accepted job. */
    jobMaxWaitMs: statedMaxWaitMs,
    timeoutMs: timeout === false ? undefined : timeout,
    stallTimeoutMs: stallTimeout ?? DEFAULT_STALL_TIMEOUT_MS[rest.durable ? 'durable' : 'shared'],
    backoff: rest.backoff ?? { ...DEFAULT_BACKOFF, step: DEFAULT_BACKOFF.min },
    keep: { ageMs: keep.age, count: keep.count },
    respond: rest.respond ?? 'result',
  };
}

/** The options at a place of use win over the queue's own. */
export function parseUseSettings(
  queue: QueueSettings,
  use: RawOptions,
  place: string,
): UseSettings {
  const { priority = queue.priority, respond = queue.respond } = parseOptions(
    useSchema,
    use,
    place,
  );
  if (respond === 'accepted' && queue.durable === undefined) {
    throw new ResilienceConfigError(
      place,
      "respond: 'accepted' needs durable to be stated: true keeps jobs in Redis, and false " +
        'keeps them in memory, where a restart loses them',
    );
  }
  return { priority, respond };
}
