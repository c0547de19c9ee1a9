import * as v from 'valibot';
import {
  accepting,
  callback,
  duration,
  flag,
  oneOf,
  optionsObject,
  readFunction,
  readHeaderName,
  readWholeNumber,
  readWord,
  wholeNumber,
  type Schema,
} from '../../core/option-schemas.js';
import type { RateLimitAlgorithm } from './rate-limit.options.js';

/** A function option. What it returns is the app's, so it is checked on each call. */
export type OptionFunction = (...args: unknown[]) => unknown;

export type KeySetting = 'ip' | 'user' | 'global' | { header: string } | OptionFunction;

export interface RateLimitSettings {
  readonly limit: number | OptionFunction;
  readonly windowMs: number;
  readonly algorithm: RateLimitAlgorithm;
  readonly burst: number | undefined;
  /** Unset means by address, or global where there is none. A header's name is in lower case. */
  readonly key: KeySetting | undefined;
  readonly cost: number | OptionFunction;
  /** 0 for none. */
  readonly blockMs: number;
  readonly count: 'all' | 'failures' | 'successes';
  readonly skip: OptionFunction | undefined;
  readonly shadow: boolean;
  readonly onStoreError: 'local' | 'allow' | 'deny';
  readonly consistency: 'strong' | 'eventual';
  readonly early: boolean;
}

/** For `limit` as well as `cost`. */
export const costSchema = accepting<number | OptionFunction>(
  'a whole number of at least 0, or a function',
  (value) => readFunction<OptionFunction>(value) ?? readWholeNumber(value, 0),
);

function readHeaderKey(value: unknown): KeySetting | undefined {
  const { header, ...others } = (value ?? {}) as { header?: unknown };
  const name = readHeaderName(header);
  return name && Object.keys(others).length === 0 ? { header: name } : undefined;
}

const keySchema = accepting<KeySetting>(
  "'ip', 'user', 'global', { header: 'a-header-name' } or a function",
  (value) =>
    readFunction<OptionFunction>(value) ??
    readWord(value, ['ip', 'user', 'global']) ??
    readHeaderKey(value),
);

const options = optionsObject({
  limit: costSchema,
  window: duration(),
  algorithm: v.optional(
    oneOf(['sliding-window', 'sliding-log', 'fixed-window', 'token-bucket', 'leaky-bucket']),
    'sliding-window',
  ),
  burst: v.optional(wholeNumber(1)),
  key: v.optional(keySchema),
  cost: v.optional(costSchema, 1),
  block: v.optional(duration()),
  count: v.optional(oneOf(['all', 'failures', 'successes']), 'all'),
  skip: v.optional(callback<OptionFunction>()),
  shadow: v.optional(flag, false),
  onStoreError: v.optional(oneOf(['local', 'allow', 'deny']), 'local'),
  consistency: v.optional(oneOf(['strong', 'eventual']), 'strong'),
  early: v.optional(flag),
});

export const rateLimitSchema: Schema<RateLimitSettings> = v.pipe(
  options,
  v.check(
    ({ burst, algorithm }) => burst === undefined || algorithm.endsWith('-bucket'),
    "burst needs the algorithm 'token-bucket' or 'leaky-bucket'",
  ),
  v.check(
    ({ early, key }) => !(early && key === 'user'),
    "early cannot be used with key 'user', who is known only after the app's guards",
  ),
  v.check(
    ({ consistency, algorithm }) => consistency === 'strong' || algorithm !== 'leaky-bucket',
    "consistency 'eventual' cannot space calls evenly, so it cannot be used with 'leaky-bucket'",
  ),
  v.check(
    ({ consistency, count }) => consistency === 'strong' || count === 'all',
    "consistency 'eventual' needs count 'all': other counts must be charged before the call runs",
  ),
  v.transform(({ window, block = 0, burst, key, skip, early, ...rest }) => {
    const hasFunction = [rest.limit, rest.cost, skip].some((value) => typeof value === 'function');
    const byAddress = key === undefined || key === 'ip';
    early ??= byAddress && !hasFunction;
    return { ...rest, windowMs: window, blockMs: block, burst, key, skip, early };
  }),
);

/** The most permits that can be in use at once. */
export function capacityOf({ burst }: RateLimitSettings, limit: number): number {
  return limit === 0 ? 0 : (burst ?? limit);
}
