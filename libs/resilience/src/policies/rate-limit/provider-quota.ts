import { types } from 'node:util';
import { ResilienceConfigError } from '../../core/config-error.js';
import { findInCauses } from '../../core/failures/clients.js';
import { fieldsOf } from '../../core/failures/error-fields.js';
import { LONGEST_PAUSE_MS, msFromSeconds, readHeader } from '../../core/failures/retry-after.js';
import { readDuration, readNumber, show } from '../../core/option-schemas.js';
import type { Charge } from './charge.js';

/** What a provider says is left. With no `resetMs`, it did not say for how long. */
interface Left {
  readonly remaining: number;
  readonly resetMs: number | undefined;
}

type Unit = 'requests' | 'tokens';

/** Each is the header of what remains, and those that may say when it resets. */
const vendorForms = (unit: Unit): string[][] => [
  [`x-ratelimit-remaining-${unit}`, `x-ratelimit-reset-${unit}`],
  [`anthropic-ratelimit-${unit}-remaining`, `anthropic-ratelimit-${unit}-reset`],
];
const COMMON_FORMS = ['ratelimit', 'x-ratelimit', 'x-rate-limit'].map((start) => [
  `${start}-remaining`,
  `${start}-reset-after`,
  `${start}-reset`,
]);

/** As Go writes them: `6m0s`, `1.5s`, `20ms`. */
const COMPOUND_DURATION = /^([\d.]+(ms|[dhms]))+$/;

/** Reads an answer as the rule's `follow` says. It throws if the answer has nothing to be read. */
export function leftAfter(
  { settings, policy, cost, isMetered }: Charge,
  answer: unknown,
  known?: object,
): Left | undefined {
  const { place } = policy.identity;
  if (typeof settings.follow === 'function') return leftFrom(settings.follow(answer), place);
  const headers = known ?? headersOf(answer);
  const countsTokens = isMetered || cost !== 1 || typeof settings.cost === 'function';
  if (headers) return leftInHeaders(headers, countsTokens ? 'tokens' : 'requests');
  const cause =
    "follow found no headers in the result. Return the response, or an SDK's withResponse()";
  throw new ResilienceConfigError(place, cause);
}

/** The headers of a response, of an SDK's error, or of what an SDK gives with its response. */
function headersOf(answer: unknown): object | undefined {
  return findInCauses(answer, ({ response, $response, headers }) => {
    const found = fieldsOf(response ?? $response).headers ?? headers;
    return typeof found === 'object' && found !== null ? found : undefined;
  });
}

/** A provider that counts both requests and tokens is followed in the rule's own unit. */
export function leftInHeaders(headers: object, unit: Unit): Left | undefined {
  const read = (forms: string[][]): Left | undefined => {
    for (const [name = '', ...resetNames] of forms) {
      const resets = resetNames.map((resetName) => readHeader(headers, resetName));
      const left = leftOf(readHeader(headers, name), resets.find(Boolean));
      if (left) return left;
    }
    return undefined;
  };
  const countsBoth = read(vendorForms(unit === 'tokens' ? 'requests' : 'tokens')) !== undefined;
  const own = read(vendorForms(unit));
  if (own || countsBoth) return own;
  return leftInField(readHeader(headers, 'ratelimit')) ?? read(COMMON_FORMS);
}

/** Checks what a `follow` function gave. */
function leftFrom(given: unknown, place: string): Left | undefined {
  if (given === undefined || given === null) return undefined;
  const { remaining, reset } = fieldsOf(given);
  const count = readNumber(remaining);
  const resetMs = types.isDate(reset) ? reset.getTime() - Date.now() : readDuration(reset, 0);
  if (count !== undefined && resetMs !== undefined && !Number.isNaN(resetMs)) {
    return bounded(count, resetMs);
  }
  const cause = `follow must give nothing, or { remaining, reset } with a number and a duration or Date, but gave ${show(given)}`;
  throw new ResilienceConfigError(place, cause);
}

/** The draft standard's `"name";r=50;t=30`, or its earlier `remaining=50, reset=30`. The tightest counts. */
function leftInField(field: string): Left | undefined {
  const unquoted = field.replace(/"(\\.|[^"\\])*"/g, '');
  const items = /\bremaining=/.test(unquoted) ? [unquoted] : unquoted.split(',');
  const quotas = items.flatMap((item) => {
    const remaining = /\b(?:r|remaining)=(\d+)/.exec(item)?.[1];
    return leftOf(remaining, /\b(?:t|reset)=([\d.]+)/.exec(item)?.[1]) ?? [];
  });
  return quotas.sort((a, b) => a.remaining - b.remaining || (b.resetMs ?? 0) - (a.resetMs ?? 0))[0];
}

function leftOf(remaining: string | undefined, reset = ''): Left | undefined {
  const count = readNumber(remaining);
  // Some providers give -1 for a quota that they do not count.
  return count === undefined || count < 0 ? undefined : bounded(count, msUntil(reset));
}

function msUntil(reset: string): number | undefined {
  const seconds = readNumber(reset);
  if (seconds !== undefined) return msFromSeconds(seconds);
  if (COMPOUND_DURATION.test(reset)) {
    const parts = reset.match(/[\d.]+[a-z]+/g) ?? [];
    return parts.reduce((sum, part) => sum + (readDuration(part, 0) ?? 0), 0);
  }
  return /\d\d:\d\d:\d\d/.test(reset) ? readNumber(Date.parse(reset) - Date.now()) : undefined;
}

function bounded(remaining: number, resetMs: number | undefined): Left {
  return {
    remaining: Math.min(Math.max(0, Math.floor(remaining)), Number.MAX_SAFE_INTEGER),
    resetMs: resetMs && Math.min(Math.max(0, Math.ceil(resetMs)), LONGEST_PAUSE_MS),
  };
}
