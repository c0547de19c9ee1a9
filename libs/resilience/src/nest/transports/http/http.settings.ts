import * as v from 'valibot';
import type { ResilienceError } from '../../../core/errors.js';
import {
  accepting,
  byteSize,
  duration,
  flag,
  headerName,
  optionsObject,
  readFlag,
  wholeNumber,
  syncCallback,
} from '../../../core/option-schemas.js';
import {
  readProxyTrust,
  TRUST_NO_PROXY,
  TRUSTS_EVERY_HOP,
  trustsEveryHop,
} from './client-address.js';

/** Node's timers and its server keep these in 32 bits. */
const serverTimeout = v.pipe(duration(), v.maxValue(2 ** 31 - 1, 'must be under 24 days'));

const serverLimits = v.pipe(
  optionsObject({
    bodyLimit: v.optional(byteSize),
    headersTimeout: v.optional(serverTimeout),
    requestTimeout: v.optional(serverTimeout),
    keepAliveTimeout: v.optional(serverTimeout),
    maxConnections: v.optional(wholeNumber(1)),
  }),
  v.check(
    ({ headersTimeout = 0, requestTimeout = Infinity }) => headersTimeout <= requestTimeout,
    'headersTimeout must not be longer than requestTimeout, which includes it',
  ),
);

const trustProxy = v.pipe(
  accepting(
    "a hop count, addresses and ranges such as '10.0.0.0/8', or false",
    (value) => readProxyTrust(value) && { value },
  ),
  v.check(
    ({ value }) => !trustsEveryHop(readProxyTrust(value) ?? TRUST_NO_PROXY),
    TRUSTS_EVERY_HOP,
  ),
  v.transform(({ value }) => value),
);

const rateLimitHeaders = v.pipe(
  v.unknown(),
  v.transform((value) => {
    const both = readFlag(value);
    return both === undefined ? value : { xRateLimit: both, ietf: both };
  }),
  optionsObject({ xRateLimit: v.optional(flag, true), ietf: v.optional(flag, true) }),
);

const mediaType = accepting("a media type such as 'application/problem+json'", (value) => {
  const text = typeof value === 'string' ? value.trim().toLowerCase() : '';
  return /^[\w.+-]+\/[\w.+-]+( *;[ -~]+)?$/.test(text) ? text : undefined;
});

export const httpOptionSchemas = {
  trustProxy: v.optional(trustProxy),
  clientIpHeader: v.optional(headerName),
  rateLimitHeaders: v.optional(rateLimitHeaders, true),
  refusalBody: v.optional(syncCallback<(error: ResilienceError, request: unknown) => unknown>()),
  refusalContentType: v.optional(mediaType),
  http: v.optional(serverLimits, {}),
};

export type HttpSettings = v.InferOutput<v.ObjectSchema<typeof httpOptionSchemas, undefined>>;
export type ServerLimits = HttpSettings['http'];
export type HeaderFamilies = HttpSettings['rateLimitHeaders'];
