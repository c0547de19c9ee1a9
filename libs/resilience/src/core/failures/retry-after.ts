import { isRefusal } from '../errors.js';
import { readNumber } from '../option-schemas.js';

interface WithHeaders {
  headers?: unknown;
  response?: { headers?: unknown };
  cause?: unknown;
}

/** `fetch` and axios have a `get` method; Node's own client has a plain object. */
function readHeader(headers: unknown): unknown {
  if (typeof headers !== 'object' || headers === null) return undefined;
  if ('get' in headers && typeof headers.get === 'function') {
    return (headers as Headers).get('retry-after');
  }
  return Object.entries(headers).find(([name]) => name.toLowerCase() === 'retry-after')?.[1];
}

function headerOf(error: unknown): unknown {
  const { response, headers } = (error ?? {}) as WithHeaders;
  return readHeader(response?.headers ?? headers);
}

/** How long the error, or its cause, asks callers to stay away; 0 when it does not say. */
export function retryAfterMs(error: unknown): number {
  if (isRefusal(error)) return error.retryAfterSeconds * 1000;
  const header = headerOf(error) ?? headerOf((error as WithHeaders | undefined)?.cause);
  const seconds = readNumber(header);
  if (seconds !== undefined) return Math.max(0, seconds * 1000);
  const untilDate = typeof header === 'string' ? Date.parse(header) - Date.now() : 0;
  return untilDate > 0 ? untilDate : 0;
}
