import * as v from 'valibot';
import type { ResultPredicate } from '../../core/failures/failed-result.js';
import type { ErrorPredicate } from '../../core/failures/failure-classification.js';
import {
  callback,
  duration,
  flag,
  optionsObject,
  type Schema,
  percentage,
  wholeNumber,
  orOff,
  syncCallback,
} from '../../core/option-schemas.js';
import type { BudgetSettings } from './retry-budget.js';
import type { RetryInfo } from './retry.options.js';

/** Bounds of a pause, in milliseconds. */
export interface Backoff {
  readonly min: number;
  readonly max: number;
}

/** A retry's checked options. Durations are milliseconds, and `undefined` is off. */
export interface RetrySettings {
  readonly attempts: number;
  readonly backoff: Backoff;
  readonly retryIf?: ErrorPredicate;
  readonly isFailureResult?: ResultPredicate;
  readonly onRetry?: (retry: RetryInfo) => unknown;
  readonly retryOnTimeout: boolean;
  readonly budget?: BudgetSettings;
}

export const DEFAULT_BACKOFF: Backoff = { min: 100, max: 5000 };

const pause = duration(0);
const range = optionsObject({ min: v.optional(pause), max: v.optional(pause) });
const shortest = v.pipe(
  pause,
  v.transform((min) => ({ min, max: undefined })),
);

const budget = optionsObject({
  percentage: v.optional(percentage, 20),
  window: v.optional(duration(), '10s'),
  minRetries: v.optional(wholeNumber(0), 100),
});

const definition = optionsObject({
  attempts: v.optional(wholeNumber(1, 1000), 3),
  backoff: v.optional(
    v.lazy((input) => (typeof input === 'object' ? range : shortest)),
    {},
  ),
  retryIf: v.optional(syncCallback<ErrorPredicate>()),
  isFailureResult: v.optional(syncCallback<ResultPredicate>()),
  onRetry: v.optional(callback<(retry: RetryInfo) => unknown>()),
  retryOnTimeout: v.optional(flag, false),
  budget: v.optional(orOff(budget), {}),
});

export const retrySchema: Schema<RetrySettings> = v.pipe(
  definition,
  v.transform(({ backoff, ...settings }) => {
    const min = backoff.min ?? Math.min(DEFAULT_BACKOFF.min, backoff.max ?? Infinity);
    return {
      ...settings,
      backoff: { min, max: backoff.max ?? Math.max(DEFAULT_BACKOFF.max, min) },
    };
  }),
  v.check(
    ({ backoff }) => backoff.min <= backoff.max,
    ({ input: { backoff } }) =>
      `backoff.min (${backoff.min}ms) must not be longer than backoff.max (${backoff.max}ms)`,
  ),
);
