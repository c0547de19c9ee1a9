import type { ExecutionContext } from '@nestjs/common';
import type { JobContext } from '../core/environment.js';
import type { BackpressureOptions } from '../policies/backpressure/backpressure.options.js';
import type { OverloadOptions } from '../policies/overload/overload.options.js';
import type { CircuitBreakerOptions } from '../policies/circuit-breaker/circuit-breaker.options.js';
import type { Duration, Flag, Numeric } from '../core/option-schemas.js';
import type { HttpOptions } from './transports/http/http.options.js';
import type { RateLimitOptions } from '../policies/rate-limit/rate-limit.options.js';
import type { HedgeOptions } from '../policies/hedge/hedge-policy.js';
import type { UpstreamOptions } from '../upstreams/upstream.options.js';
import type { RedisTarget } from '../redis/redis-target.js';
import type { RetryOptions } from '../policies/retry/retry.options.js';

// eslint-disable-next-line @typescript-eslint/no-explicit-any -- the user's function names its own parameter types
type CallerTest = (request: any, context: ExecutionContext) => boolean;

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
  hedges?: Named<HedgeOptions>;
  /** The services and providers that this one calls, by name. Default: none. */
  upstreams?: Record<string, UpstreamOptions>;
  /** The budget of every request, from when its body has been read. Default: none. */
  deadline?: Duration;
  /** Whether a route admits only as many requests as can meet its deadline. Default: `true`. */
  admission?: Flag;
  /**
   * Whose word on a request's time left and priority is believed: addresses and ranges, or a
   * function of the request or of a message and its context. Default: nobody's.
   */
  trustCallers?: string | readonly string[] | false | CallerTest;
  /** Carries the app's request context, such as that of nestjs-cls, into durable jobs. Default: none. */
  jobContext?: JobContext;
  /** The most keys that a rate limit holds in memory. Default: 1,000,000. */
  maxKeys?: Numeric;
  /** Sheds requests while the event loop is saturated. Default: off. */
  overload?: Flag | OverloadOptions;
  /** After SIGTERM, how long the app is not ready but still serves. Default: `'5s'`. */
  shutdownDelay?: Duration;
  /** How long admitted work may then take to finish. Default: `'10s'`. */
  shutdownTimeout?: Duration;
}
