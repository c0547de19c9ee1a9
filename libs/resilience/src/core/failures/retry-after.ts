import { ResilienceError, isRefusal } from '../errors.js';
import { findInCauses } from './clients.js';
import { fieldsOf, type Fields } from './error-fields.js';
import { verdictOn } from './error-verdict.js';

/** A day: longer than any pause worth keeping, and short enough for a timer. */
export const LONGEST_PAUSE_MS = 86_400_000;
const MILLISECOND_HEADERS = [
  'retry-after-ms',
  'x-ms-retry-after-ms',
  'x-amz-retry-after',
  'grpc-retry-pushback-ms',
];
/** `fetch` joins the values of a repeated header with commas. */
const NUMBER = /^\d+(\.\d+)?(?=$|,)/;
const TIME_OF_DAY = /\d\d:\d\d:\d\d/;
/** The one HTTP date form that names no zone: `Sun Nov  6 08:49:37 1994`. */
const ASCTIME = /:\d\d \d{4}$/;

/** `fetch`, axios and gRPC have a `get` method; Node's own client has a plain object. */
export function readHeader(headers: object, name: string): string {
  const found: unknown =
    'get' in headers && typeof headers.get === 'function'
      ? (headers as Headers).get(name)
      : Object.entries(headers).find(([key]) => key.toLowerCase() === name)?.[1];
  const value: unknown = Array.isArray(found) ? found[0] : found;
  return typeof value === 'string' || typeof value === 'number' ? String(value).trim() : '';
}

/** Some servers give the moment itself, in seconds or milliseconds since 1970. No wait is 30 years long. */
export function msFromSeconds(seconds: number): number {
  if (seconds < 1e9) return seconds * 1000;
  return (seconds < 1e12 ? seconds * 1000 : seconds) - Date.now();
}

function askedByHeaders(headers: unknown): number | undefined {
  if (typeof headers !== 'object' || headers === null) return undefined;
  for (const name of MILLISECOND_HEADERS) {
    const milliseconds = NUMBER.exec(readHeader(headers, name));
    if (milliseconds) return Number(milliseconds[0]);
  }
  const text = readHeader(headers, 'retry-after');
  const seconds = NUMBER.exec(text);
  if (seconds) return msFromSeconds(Number(seconds[0]));
  // `Date.parse` finds a date in almost any text that holds a number.
  if (!TIME_OF_DAY.test(text)) return undefined;
  return Date.parse(ASCTIME.test(text) ? `${text} GMT` : text) - Date.now();
}

function askedBy(error: Fields): number | undefined {
  const { status, retryAfterSeconds, response, $response, headers, metadata } = error;
  if (error instanceof ResilienceError)
    return isRefusal(error) ? error.retryAfterSeconds * 1000 : 0;
  // Another service's refusal, as a `ClientProxy` delivers it.
  if (status === 'error' && typeof retryAfterSeconds === 'number') return retryAfterSeconds * 1000;
  return (
    verdictOn(error)?.retryAfterMs ??
    askedByHeaders(fieldsOf(response ?? $response).headers ?? headers ?? metadata)
  );
}

/**
 * How long an error, its cause or a returned response asks callers to stay away: 0 when it does
 * not say, and a day at most.
 */
export function retryAfterMs(error: unknown): number {
  const asked = findInCauses(error, askedBy) ?? 0;
  return asked > 0 ? Math.min(Math.ceil(asked), LONGEST_PAUSE_MS) : 0;
}

/** A header of a returned response, or of the one in an error or its cause. */
export function headerOfAnswer(failure: unknown, name: string): string | undefined {
  return findInCauses(failure, ({ response, headers }) => {
    const found = fieldsOf(response).headers ?? headers;
    return typeof found === 'object' && found !== null ? readHeader(found, name) : undefined;
  });
}
