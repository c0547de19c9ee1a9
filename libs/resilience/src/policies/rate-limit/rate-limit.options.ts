import type { Duration, Flag, Numeric } from '../../core/option-schemas.js';
import type { CalendarUnit, Weekday } from './algorithms/calendar.js';

/** Gets `(request, context)` on a route, and the method's arguments on a service. */
// eslint-disable-next-line @typescript-eslint/no-explicit-any -- the arguments are the app's own
export type RateLimitFunction<Result> = (...args: any[]) => Result | Promise<Result>;

export type RateLimitAlgorithm =
  'sliding-window' | 'sliding-log' | 'fixed-window' | 'token-bucket' | 'leaky-bucket';

export type RateLimitKey =
  | 'ip'
  | 'user'
  | 'global'
  | { header: string }
  | RateLimitFunction<string | string[] | number | bigint | null | undefined>;

/**
 * A window that resets at midnight for every key at once, or with each customer's billing cycle.
 *
 * @example
 * { calendar: 'month', timeZone: 'Europe/Paris' }
 * { calendar: 'month', anchor: (request) => request.user.subscribedAt }
 */
export interface CalendarWindow {
  calendar: CalendarUnit;
  /** An IANA name. Default: `'UTC'`. */
  timeZone?: string;
  /** Default: `'monday'`. */
  weekStart?: Weekday;
  /**
   * Where the billing cycle starts, or a function that gives each customer's. The 31st becomes a
   * short month's last day. Default: the start of the calendar's own day, week or month.
   */
  anchor?: BillingAnchor | RateLimitFunction<BillingAnchor | null | undefined>;
}

/**
 * A string has a method named `anchor`. Unless `calendar` rules strings out, TypeScript finds two
 * types for an `anchor` function, and gives its parameters neither.
 */
type FixedLength = Duration & { calendar?: undefined };

/** A moment, as a `Date`, milliseconds or ISO text; or a date such as `'2026-01-31'`, for its midnight. */
export type BillingAnchor = Date | number | string;

/** What a provider's answer says of its quota. */
export interface ProviderQuota {
  /** Permits that were left after the call. */
  remaining: Numeric;
  /** When there are more: a time from now, or a date. */
  reset: Duration | Date;
}

/** One rule: so many permits in a window, for each key. */
export interface RateLimitOptions {
  /** Places with the same name share one quota. Default: each method has its own. */
  name?: string;
  /** Permits in each `window`; a function gives tiers. 0 refuses all. Required. */
  limit?: Numeric | RateLimitFunction<Numeric>;
  /** A duration, or a day, week or month of the calendar. Required. */
  window?: FixedLength | CalendarWindow;
  /** Default: `'sliding-window'`. */
  algorithm?: RateLimitAlgorithm;
  /** A bucket's capacity. Default: `limit`. */
  burst?: Numeric;
  /**
   * Whose quota a call spends. A missing value falls back to the address.
   * Default: `'ip'`, or `'global'` where a call has no address.
   */
  key?: RateLimitKey;
  /** Permits that a call spends. Default: 1. */
  cost?: Numeric | RateLimitFunction<Numeric>;
  /**
   * Gives what the call really cost, from its result or from a stream's last value, even if that
   * was cut off. If such a value says no cost, give `undefined` and the estimate stands. A call that
   * the server fails before any output costs nothing. Default: none.
   */
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- the result is the app's own
  actualCost?: (result: any) => Numeric | undefined | Promise<Numeric | undefined>;
  /**
   * How long a call over the limit may wait for its permit, by priority and then in order. One
   * that cannot make it is refused at once. Default: none.
   */
  wait?: Duration;
  /** The most calls that wait for one key at one priority, on one instance. Default: 10,000. */
  maxWaiters?: Numeric;
  /**
   * Also obeys what the provider's answers say is left, since other programs share the account.
   * `true` reads the usual headers; a function gets the result or error. Needs `wait`. Default: `false`.
   */
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- the answer is the app's own
  follow?: Flag | ((answer: any) => ProviderQuota | null | undefined);
  /** Names a client in `topRefused`. Default: its address or user id, or a digest of its key. */
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- the arguments are the app's own
  label?: (...args: any[]) => string | number | null | undefined;
  /** Lock-out once the limit is passed. Retries do not extend it. Default: none. */
  block?: Duration;
  /** Which calls keep their charge; the others are refunded when they end. Default: `'all'`. */
  count?: 'all' | 'failures' | 'successes';
  /** Calls for which it is true are not limited. Default: none. */
  skip?: RateLimitFunction<boolean>;
  /** Count and report, but never refuse. Default: `false`. */
  shadow?: Flag;
  /** Without Redis: limit in memory, allow every call, or answer 503. Default: `'local'`. */
  onStoreError?: 'local' | 'allow' | 'deny';
  /** `'eventual'` decides most calls locally and tells Redis afterwards. Default: `'strong'`. */
  consistency?: 'strong' | 'eventual';
  /**
   * Decide before the body is read; such refusals skip Nest's exception filters.
   * Default: `true` for a rule by address with no function option.
   */
  early?: Flag;
}

/** Where a key stands with its quota. */
export interface RateLimitDecision {
  allowed: boolean;
  limit: number;
  /** Permits spent. It may pass `limit`, since work that was done is always charged. */
  used: number;
  /** Permits left after this call. */
  remaining: number;
  /** Until more of the quota is available; 0 when all of it is. */
  resetMs: number;
  /** Until this call would pass; 0 when it is allowed. */
  retryAfterMs: number;
}
