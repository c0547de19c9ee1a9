import type { Duration } from '../core/option-schemas.js';
import type { BackpressureOptions } from '../policies/backpressure/index.js';
import type { CircuitBreakerOptions } from '../policies/circuit-breaker/index.js';
import type { RateLimitOptions } from '../policies/rate-limit/index.js';
import type { HedgeOptions } from '../policies/hedge/hedge-policy.js';
import type { RetryOptions } from '../policies/retry/index.js';

/** New values for running policies, by name, as in the module's options. */
export interface OverrideChanges {
  rateLimits?: Record<string, Partial<RateLimitOptions>>;
  queues?: Record<string, Partial<BackpressureOptions>>;
  circuits?: Record<string, Partial<CircuitBreakerOptions>>;
  retries?: Record<string, Partial<RetryOptions>>;
  hedges?: Record<string, Partial<HedgeOptions>>;
}

/** What goes into the log, the `control` event and the history with a change. */
export interface ChangeOptions {
  /** Who makes it. */
  by?: string | undefined;
  reason?: string | undefined;
}

/** The options of a change that lapses. */
export interface TimedChangeOptions extends ChangeOptions {
  /** How long it holds: milliseconds, or text with a unit. Default: `'1h'`. */
  for?: Duration | undefined;
}

/** An address, a CIDR range or a user's id. */
export type BannedClient =
  { address: string; user?: undefined } | { user: string | number | bigint; address?: undefined };

/** An override in force. Times are in milliseconds since 1970. */
export interface Override extends ChangeOptions {
  id: string;
  changes: OverrideChanges;
  at: number;
  until: number;
}

/** A ban in force. `user` is a digest on an instance that started after the ban was made. */
export type Ban = ChangeOptions & { at: number; until: number } & (
    { address: string; user?: undefined } | { user: string; address?: undefined }
  );
