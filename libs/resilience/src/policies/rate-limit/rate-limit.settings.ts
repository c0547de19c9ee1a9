import * as v from 'valibot';
import { ResilienceConfigError } from '../../core/config-error.js';
import {
  accepting,
  callback,
  duration,
  flag,
  oneOf,
  optionsObject,
  readFlag,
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
import {
  ANCHOR_FORMS,
  Calendar,
  CALENDAR_UNITS,
  readAnchor,
  WEEKDAYS,
  Zone,
  type Anchor,
} from './algorithms/calendar.js';

/** A function option. What it returns is the app's, so it is checked on each call. */
export type OptionFunction = (...args: unknown[]) => unknown;

export type KeySetting = 'ip' | 'user' | 'global' | { header: string } | OptionFunction;

export type RateLimitSettings = Readonly<v.InferOutput<typeof rateLimitSchema>>;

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
    return typeof value === 'string' ? new Zone(value.trim()) : undefined;
  } catch {
    return undefined;
  }
});

const anchor = accepting<Anchor | OptionFunction>(
  `${ANCHOR_FORMS}, or a function`,
  (value) => readFunction<OptionFunction>(value) ?? readAnchor(value),
);

/** Gives a customer's calendar. One with no anchor has the policy's. */
export function calendarFrom(calendar: Calendar, value: unknown, place: string): Calendar {
  if (value === undefined || value === null) return calendar;
  const anchor = readAnchor(value);
  if (anchor) return calendar.from(anchor);
  throw new ResilienceConfigError(
    place,
    `anchor must give ${ANCHOR_FORMS}, but gave ${show(value)}`,
  );
}

const follow = accepting<boolean | OptionFunction>(
  'true, false or a function',
  (value) => readFunction<OptionFunction>(value) ?? readFlag(value),
);

const calendarSchema = v.pipe(
  optionsObject({
    calendar: oneOf(CALENDAR_UNITS),
    timeZone: v.optional(timeZone),
    weekStart: v.optional(oneOf(WEEKDAYS)),
    anchor: v.optional(anchor),
  }),
  v.check(
    ({ calendar, weekStart }) => weekStart === undefined || calendar === 'week',
    "has a weekStart, which needs calendar 'week'",
  ),
  v.check(
    ({ weekStart, anchor }) => weekStart === undefined || anchor === undefined,
    'has a weekStart and an anchor, and only one of them can say where a week starts',
  ),
  v.transform(({ calendar: unit, timeZone, weekStart, anchor }) => {
    const calendar = new Calendar(unit, timeZone, weekStart);
    return typeof anchor === 'object'
      ? { calendar: calendar.from(anchor), anchorOf: undefined }
      : { calendar, anchorOf: anchor };
  }),
);

const options = optionsObject({
  limit: costSchema,
  window: v.lazy<Schema<v.InferOutput<typeof calendarSchema> | number>>((input) =>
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
  follow: v.optional(follow, false),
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

export const rateLimitSchema = v.pipe(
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
  v.check(
    ({ follow, wait, algorithm }) => !follow || wait > 0 || algorithm === 'leaky-bucket',
    'follow holds calls back until the provider has room, so it needs wait',
  ),
  v.check(({ actualCost, count }) => !actualCost || count !== 'failures', METERS_NOTHING),
  // One literal gives every policy's settings one shape, which keeps reading them quick.
  v.transform((given) => {
    const { limit, window, algorithm, key, cost, skip, wait } = given;
    const { calendar, anchorOf } = typeof window === 'number' ? {} : window;
    const hasFunction = [limit, cost, skip, anchorOf].some((value) => typeof value === 'function');
    return {
      limit,
      /** For a calendar, the usual length of its periods. */
      windowMs: typeof window === 'number' ? window : window.calendar.usualMs,
      calendar,
      anchorOf,
      algorithm: algorithm ?? (calendar ? 'fixed-window' : 'sliding-window'),
      burst: given.burst,
      /** Unset means by address, or global where there is none. A header's name is in lower case. */
      key,
      /** Unset means 1. */
      cost,
      actualCost: given.actualCost,
      waitMs: wait,
      maxWaiters: given.maxWaiters,
      follow: given.follow === false ? undefined : given.follow,
      /** Whether a call over the limit is held back, and not refused at once. */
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
