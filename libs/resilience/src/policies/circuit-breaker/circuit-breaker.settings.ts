import * as v from 'valibot';
import type { ResultPredicate } from '../../core/failures/failed-result.js';
import type { ErrorPredicate } from '../../core/failures/failure-classification.js';
import {
  accepting,
  duration,
  flag,
  optionsObject,
  parseOptions,
  percentage,
  readFunction,
  wholeNumber,
  orOff,
  syncCallback,
} from '../../core/option-schemas.js';
import type { RawOptions } from '../../core/policy.js';

export type ArgumentsFunction = (...args: unknown[]) => unknown;
export type Fallback = string | ArgumentsFunction;

const fallback = v.optional(
  accepting<Fallback>("a method's name or a function", (value) =>
    typeof value === 'string' ? value.trim() : readFunction<ArgumentsFunction>(value),
  ),
);

const slowCall = optionsObject({
  after: duration(),
  thresholdPercentage: v.optional(percentage, 50),
});

const definition = optionsObject({
  timeout: v.optional(orOff(duration()), '10s'),
  errorThresholdPercentage: v.optional(percentage, 50),
  volumeThreshold: v.optional(wholeNumber(1), 5),
  window: v.optional(duration(), '10s'),
  consecutiveFailures: v.optional(orOff(wholeNumber(1)), 5),
  slowCall: v.optional(orOff(slowCall)),
  resetTimeout: v.optional(duration()),
  halfOpenProbes: v.optional(wholeNumber(1, 1000), 1),
  isFailure: v.optional(syncCallback<ErrorPredicate>()),
  isFailureResult: v.optional(syncCallback<ResultPredicate>()),
  fallback,
  key: v.optional(syncCallback<ArgumentsFunction>()),
  shared: v.optional(flag, false),
  critical: v.optional(flag, false),
});

/** Unless `resetTimeout` is stated, the time open grows with each failed probe, up to this. */
const LONGEST_RESET_MS = 30_000;
const METHOD_RESET = { firstMs: 1000, growth: 2 };
/** Refusing for a whole service is dear, so it is found well again within half a percent of its outage. */
const SERVICE_RESET = { firstMs: 100, growth: 1.005 };

const placeOfUse = optionsObject({ fallback });

export const circuitSchema = v.pipe(
  definition,
  v.check(
    ({ slowCall, timeout = Infinity }) => !slowCall || slowCall.after < timeout,
    ({ input }) =>
      `slowCall.after (${String(input.slowCall?.after)}ms) must be shorter than timeout (${String(input.timeout)}ms)`,
  ),
);

/** A circuit's checked options. Durations are milliseconds, and `undefined` is off. */
export type CircuitSettings = v.InferOutput<typeof circuitSchema>;

/** The time open after so many probes in a row have failed. */
export function resetMsOf(
  { resetTimeout }: CircuitSettings,
  failedProbes = 0,
  isService = false,
): number {
  const { firstMs, growth } = isService ? SERVICE_RESET : METHOD_RESET;
  return resetTimeout ?? Math.min(firstMs * growth ** failedProbes, LONGEST_RESET_MS);
}

export function longestResetMs(settings: CircuitSettings): number {
  return resetMsOf(settings, Infinity);
}

export function parseFallback(use: RawOptions, place: string): Fallback | undefined {
  return parseOptions(placeOfUse, use, place).fallback;
}
