import * as v from 'valibot';
import { backoffSchema } from '../../core/backoff.js';
import type { ResultPredicate } from '../../core/failures/failed-result.js';
import type { ErrorPredicate } from '../../core/failures/failure-classification.js';
import {
  callback,
  duration,
  flag,
  optionsObject,
  percentage,
  wholeNumber,
  orOff,
  syncCallback,
} from '../../core/option-schemas.js';
import type { RetryInfo } from './retry.options.js';

const budget = optionsObject({
  percentage: v.optional(percentage, 20),
  window: v.optional(duration(), '10s'),
  minRetries: v.optional(wholeNumber(0), 100),
});

export const retrySchema = optionsObject({
  attempts: v.optional(wholeNumber(1, 1000), 3),
  backoff: v.optional(backoffSchema({ min: 100, max: 5000 }), {}),
  retryIf: v.optional(syncCallback<ErrorPredicate>()),
  isFailureResult: v.optional(syncCallback<ResultPredicate>()),
  onRetry: v.optional(callback<(retry: RetryInfo) => unknown>()),
  retryOnTimeout: v.optional(flag, false),
  budget: v.optional(orOff(budget), {}),
});

/** A retry's checked options. Durations are milliseconds, and `undefined` is off. */
export type RetrySettings = v.InferOutput<typeof retrySchema>;
