import type { Duration, Flag, Numeric } from '../../core/option-schemas.js';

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

export interface RateLimitOptions {
  /** Places with the same name share one quota. Default: each method has its own. */
  name?: string;
  /** Permits in each `window`; a function gives tiers. 0 refuses all. Required. */
  limit?: Numeric | RateLimitFunction<Numeric>;
  /** Required. */
  window?: Duration;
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

export interface RateLimitDecision {
  allowed: boolean;
  limit: number;
  /** Permits left after this call. */
  remaining: number;
  /** Until more of the quota is available; 0 when all of it is. */
  resetMs: number;
  /** Until this call would pass; 0 when it is allowed. */
  retryAfterMs: number;
}
