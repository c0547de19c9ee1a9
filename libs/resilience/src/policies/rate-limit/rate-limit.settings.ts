import * as v from 'valibot';
import { ResilienceConfigError } from '../../core/config-error.js';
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
  show,
  syncCallback,
  wholeNumber,
  type Schema,
} from '../../core/option-schemas.js';
import { isOptionsObject } from '../../core/policy-reference.js';
import { Calendar, CALENDAR_UNITS, WEEKDAYS } from './algorithms/calendar.js';
import type { RateLimitAlgorithm } from './rate-limit.options.js';

/** A function option. What it returns is the app's, so it is checked on each call. */
export type OptionFunction = (...args: unknown[]) => unknown;

export type KeySetting = 'ip' | 'user' | 'global' | { header: string } | OptionFunction;

export interface RateLimitSettings {
  readonly limit: number | OptionFunction;
  /** For a calendar, the usual length of its periods. */
  readonly windowMs: number;
  readonly calendar: Calendar | undefined;
  readonly algorithm: RateLimitAlgorithm;
  readonly burst: number | undefined;
  /** Unset means by address, or global where there is none. A header's name is in lower case. */
  readonly key: KeySetting | undefined;
  /** Unset means 1. */
  readonly cost: number | OptionFunction | undefined;
  readonly actualCost: OptionFunction | undefined;
  /** 0 for none. */
  readonly waitMs: number;
  readonly maxWaiters: number;
  /** Whether a call over the limit is held back, and not refused at once. */
  readonly paces: boolean;
  readonly label: OptionFunction | undefined;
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

/** Checks the permits that a function option gave. */
export function permitsFrom(option: string, value: unknown, place: string): number {
  const permits = readWholeNumber(value, 0);
  if (permits !== undefined) return permits;
  const cause = `${option} must give a whole number of at least 0, but gave ${show(value)}`;
  throw new ResilienceConfigError(place, cause);
}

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

const timeZone = accepting("an IANA time zone such as 'Europe/Paris'", (value) => {
  try {
    return typeof value === 'string' ? new Calendar('day', value.trim()).timeZone : undefined;
  } catch {
    return undefined;
  }
});

const calendarSchema = v.pipe(
  optionsObject({
    calendar: oneOf(CALENDAR_UNITS),
    timeZone: v.optional(timeZone),
    weekStart: v.optional(oneOf(WEEKDAYS)),
  }),
  v.check(
    ({ calendar, weekStart }) => weekStart === undefined || calendar === 'week',
    "has a weekStart, which needs calendar 'week'",
  ),
  v.transform(({ calendar, timeZone, weekStart }) => new Calendar(calendar, timeZone, weekStart)),
);

const options = optionsObject({
  limit: costSchema,
  window: v.lazy<Schema<Calendar | number>>((input) =>
    isOptionsObject(input) ? calendarSchema : duration(),
  ),
  algorithm: v.optional(
    oneOf(['sliding-window', 'sliding-log', 'fixed-window', 'token-bucket', 'leaky-bucket']),
  ),
  burst: v.optional(wholeNumber(1)),
  key: v.optional(keySchema),
  cost: v.optional(costSchema),
  actualCost: v.optional(callback<OptionFunction>()),
  wait: v.optional(duration(0), 0),
  maxWaiters: v.optional(wholeNumber(1), 10_000),
  block: v.optional(duration(0), 0),
  count: v.optional(oneOf(['all', 'failures', 'successes']), 'all'),
  skip: v.optional(callback<OptionFunction>()),
  label: v.optional(syncCallback<OptionFunction>()),
  shadow: v.optional(flag, false),
  onStoreError: v.optional(oneOf(['local', 'allow', 'deny']), 'local'),
  consistency: v.optional(oneOf(['strong', 'eventual']), 'strong'),
  early: v.optional(flag),
});

export const METERS_NOTHING =
  "actualCost cannot be used with count 'failures', under which a call that succeeds costs nothing";

export const rateLimitSchema: Schema<RateLimitSettings> = v.pipe(
  options,
  v.check(
    ({ burst, algorithm }) => burst === undefined || algorithm?.endsWith('-bucket') === true,
    "burst needs the algorithm 'token-bucket' or 'leaky-bucket'",
  ),
  v.check(
    ({ window, algorithm = 'fixed-window' }) =>
      typeof window === 'number' || algorithm === 'fixed-window',
    "a calendar window resets all at once, so its algorithm can only be 'fixed-window'",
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
    ({ consistency, wait }) => consistency === 'strong' || wait === 0,
    "consistency 'eventual' cannot keep callers in order, so it cannot be used with wait",
  ),
  v.check(
    ({ consistency, count }) => consistency === 'strong' || count === 'all',
    "consistency 'eventual' needs count 'all': other counts must be charged before the call runs",
  ),
  v.check(({ actualCost, count }) => !actualCost || count !== 'failures', METERS_NOTHING),
  // One literal gives every policy's settings one shape, which keeps reading them quick.
  v.transform((given) => {
    const { limit, window, algorithm, key, cost, skip, wait } = given;
    const hasFunction = [limit, cost, skip].some((value) => typeof value === 'function');
    const calendar = typeof window === 'number' ? undefined : window;
    return {
      limit,
      windowMs: typeof window === 'number' ? window : window.usualMs,
      calendar,
      algorithm: algorithm ?? (calendar ? 'fixed-window' : 'sliding-window'),
      burst: given.burst,
      key,
      cost,
      actualCost: given.actualCost,
      waitMs: wait,
      maxWaiters: given.maxWaiters,
      paces: wait > 0 || algorithm === 'leaky-bucket',
      label: given.label,
      blockMs: given.block,
      count: given.count,
      skip,
      shadow: given.shadow,
      onStoreError: given.onStoreError,
      consistency: given.consistency,
      early: given.early ?? ((key === undefined || key === 'ip') && !hasFunction),
    };
  }),
);

/** The most permits that can be in use at once. */
export function capacityOf({ burst }: RateLimitSettings, limit: number): number {
  return limit === 0 ? 0 : (burst ?? limit);
}

const UNITS = [
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['m', 60_000],
  ['s', 1000],
] as const;

/** Such as `1m` or `month`. */
export function windowText({ calendar, windowMs }: RateLimitSettings): string {
  if (calendar) return calendar.unit;
  const [unit, length] = UNITS.find(([, length]) => windowMs % length === 0) ?? ['ms', 1];
  return `${windowMs / length}${unit}`;
}
