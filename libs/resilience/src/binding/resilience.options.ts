import type { BackpressureOptions } from '../backpressure/backpressure.options.js';
import type { OverloadOptions } from '../backpressure/overload/overload.options.js';
import type { CircuitBreakerOptions } from '../circuit-breaker/circuit-breaker.options.js';
import type { Duration, Flag, Numeric } from '../common/option-schemas.js';
import type { HttpOptions } from '../http/http.options.js';
import type { RateLimitOptions } from '../rate-limit/rate-limit.options.js';
import type { RedisTarget } from '../redis/redis-target.js';
import type { RetryOptions } from '../retry/retry.options.js';

type Named<Options> = Record<string, Omit<Options, 'name'>>;

export interface ResilienceOptions extends HttpOptions {
  /** A URL, ioredis options, or your own client, which is never closed. Default: memory only. */
  redis?: RedisTarget | undefined;
  /** Another Redis for durable queues, so that rate-limit keys cannot crowd out jobs. */
  queueRedis?: RedisTarget | undefined;
  /** The namespace of every Redis key and queue. Required with Redis. */
  prefix?: string;
  /** The longest that a rate decision waits for Redis. Default: `'250ms'`. */
  storeTimeout?: Duration;
  /** Rules for every HTTP route, with one quota per client across them all. Default: none. */
  globalRateLimit?: RateLimitOptions | string | readonly (RateLimitOptions | string)[];
  /** Named policies. They override a decorator's definition, option by option. */
  rateLimits?: Named<RateLimitOptions>;
  circuits?: Named<CircuitBreakerOptions>;
  queues?: Named<BackpressureOptions>;
  retries?: Named<RetryOptions>;
  /** The most keys that a rate limit holds in memory. Default: 1,000,000. */
  maxKeys?: Numeric;
  /** Sheds requests while the event loop is saturated. Default: off. */
  overload?: Flag | OverloadOptions;
  /** After SIGTERM, how long the app is not ready but still serves. Default: `'5s'`. */
  shutdownDelay?: Duration;
  /** How long admitted work may then take to finish. Default: `'10s'`. */
  shutdownTimeout?: Duration;
}
