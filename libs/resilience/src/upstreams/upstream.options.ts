import * as v from 'valibot';
import {
  accepting,
  byteSize,
  flag,
  oneOf,
  optionsObject,
  orOff,
  readFlag,
  readFunction,
  readHeaderName,
  type Flag,
  type Numeric,
} from '../core/option-schemas.js';
import { isOptionsObject } from '../core/policy-reference.js';
import type { BackpressureOptions } from '../policies/backpressure/backpressure.options.js';
import type { CircuitBreakerOptions } from '../policies/circuit-breaker/circuit-breaker.options.js';
import type { HedgeOptions } from '../policies/hedge/hedge-policy.js';
import type { RateLimitOptions } from '../policies/rate-limit/rate-limit.options.js';
import type { RetryOptions } from '../policies/retry/retry.options.js';

/** A dispatcher of undici's, such as a `ProxyAgent` or a `MockAgent`. */
export interface UpstreamDispatcher {
  dispatch(...args: never[]): unknown;
}

/** An entry in the module's `upstreams`: a service or a provider that this one calls. */
export interface UpstreamOptions {
  /** One base URL, a list of them, or a function that lists them and is asked again every 10 s. */
  url:
    string | readonly string[] | (() => readonly string[] | Promise<readonly string[]>) | undefined;
  /** `'in-order'` is for a primary and its spares. Default: `'least-busy'`. */
  balance?: 'least-busy' | 'in-order';
  /** Each URL gets a circuit of its own, whose timeout covers the body. Default: the usual options. */
  circuit?: string | CircuitBreakerOptions | false;
  /** Repeats only what is safe to repeat, and prefers another URL. Default: the usual options. */
  retry?: string | RetryOptions | false;
  /** Bounds the requests that are under way. Default: none. */
  queue?: string | BackpressureOptions;
  /** Is charged for each request that is sent, retries and second copies included. Default: none. */
  rateLimit?: string | RateLimitOptions | readonly (string | RateLimitOptions)[];
  /** Sends a second copy of a slow GET or HEAD. Default: `false`. */
  hedge?: Flag | HedgeOptions;
  /** Sends the time left and the priority. It is for your own services. Default: `false`. */
  propagate?: Flag;
  /** Sent with each request, unless that has its own. Default: none. */
  headers?: Readonly<Record<string, string | undefined>>;
  /** For a proxy, TLS settings or a mock. Default: undici's global one. */
  dispatcher?: UpstreamDispatcher;
  /** The largest answer that `json` reads, in bytes or as text such as `'1mb'`. Default: `'10mb'`. */
  maxBodySize?: Numeric;
}

const MOST_URLS = 1000;

/** Gives the URL without a slash at its end. One with a password would show it in metrics. */
function readBaseUrl(value: unknown): string | undefined {
  const text = typeof value === 'string' || value instanceof URL ? String(value).trim() : '';
  if (!URL.canParse(text)) return undefined;
  const { protocol, username, password, search, hash, origin, pathname } = new URL(text);
  if (!/^https?:$/.test(protocol) || username || password || search || hash) return undefined;
  return origin + pathname.replace(/\/+$/, '');
}

/** Text from the environment may list several, with commas. */
export function readBaseUrls(value: unknown): string[] | undefined {
  const urls = (typeof value === 'string' ? value.split(',') : [value].flat()).map(readBaseUrl);
  const isValid =
    urls.length > 0 && urls.length <= MOST_URLS && urls.every((url) => url !== undefined);
  return isValid ? [...new Set(urls)] : undefined;
}

export const BASE_URLS = `1 to ${MOST_URLS} http or https URLs, with no password, query or fragment`;

/** For options whose values may be secrets, so that the error must not show them. */
function unshown<T>(expected: string, read: (value: unknown) => T | undefined) {
  return v.pipe(
    v.unknown(),
    v.transform(read),
    v.nonOptional(
      v.custom<T | undefined>(() => true),
      `must be ${expected}`,
    ),
  );
}

const url = unshown(
  `${BASE_URLS}, or a function that lists them`,
  (value) => readFunction<() => unknown>(value) ?? readBaseUrls(value),
);

const headers = unshown("an object of headers' names and their text", (value) => {
  if (!isOptionsObject(value)) return undefined;
  const clean: Record<string, string> = {};
  for (const [given, text] of Object.entries(value)) {
    const name = readHeaderName(given);
    if (text === undefined) continue;
    if (!name || typeof text !== 'string' || /[^\t -~\x80-\xff]/.test(text.trim()))
      return undefined;
    clean[name] = text.trim();
  }
  return clean;
});

const dispatcher = accepting(
  'a dispatcher of undici, such as an Agent',
  (value) =>
    readFunction((value as Partial<UpstreamDispatcher> | null)?.dispatch) &&
    (value as UpstreamDispatcher),
);

/** A policy's name or options, which its own kind checks. */
const policy = v.pipe(
  v.unknown(),
  v.transform((value) => (readFlag(value) ? {} : value)),
);

export const upstreamSchema = optionsObject({
  url,
  balance: v.optional(oneOf(['least-busy', 'in-order']), 'least-busy'),
  circuit: v.optional(orOff(policy), {}),
  retry: v.optional(orOff(policy), {}),
  queue: v.optional(orOff(policy)),
  rateLimit: v.optional(orOff(policy)),
  hedge: v.optional(orOff(policy)),
  propagate: v.optional(flag, false),
  headers: v.optional(headers, {}),
  dispatcher: v.optional(dispatcher),
  maxBodySize: v.optional(byteSize, '10mb'),
});

export type UpstreamSettings = v.InferOutput<typeof upstreamSchema>;
