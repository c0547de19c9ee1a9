import type { ResilienceError } from '../../../core/errors.js';
import type { Duration, Flag, Numeric } from '../../../core/option-schemas.js';

/** Limits of the HTTP server. Each defaults to the server's own. */
export interface ServerLimitOptions {
  /** The largest request body: bytes, or text such as `'100kb'`. A larger one gets 413. */
  bodyLimit?: number | string;
  /** How long a client may take to send its headers. */
  headersTimeout?: Duration;
  /** How long a client may take to send the whole request. */
  requestTimeout?: Duration;
  /** How long an idle connection stays open. */
  keepAliveTimeout?: Duration;
  /** Further connections are closed on arrival. */
  maxConnections?: Numeric;
}

export interface RateLimitHeaderOptions {
  /** `X-RateLimit-Limit`, `-Remaining` and `-Reset`. Default: `true`. */
  xRateLimit?: Flag;
  /** `RateLimit` and `RateLimit-Policy`, from the IETF draft. Default: `true`. */
  ietf?: Flag;
}

export interface HttpOptions {
  /**
   * The proxies whose `X-Forwarded-For` is believed: a hop count, or addresses and ranges.
   * `false` when clients connect directly. Default: the adapter's own setting.
   */
  trustProxy?: number | string | readonly string[] | false;
  /** A header such as `CF-Connecting-IP`, believed only from a trusted proxy. Default: none. */
  clientIpHeader?: string;
  /** Turns off one family of headers, or with `false` both. Default: both are sent. */
  rateLimitHeaders?: Flag | RateLimitHeaderOptions;
  /**
   * Reshapes the body of every HTTP refusal. `request` is Express's or Fastify's.
   * Default: `error.getResponse()`.
   *
   * @example
   * refusalBody: (error, request) => ({ title: error.message, instance: request.url })
   */
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- the app names its adapter's type
  refusalBody?: (error: ResilienceError, request: any) => unknown;
  /** Such as `'application/problem+json'`. Default: `'application/json'`. */
  refusalContentType?: string;
  http?: ServerLimitOptions;
}
