import * as v from 'valibot';
import { ResilienceConfigError } from '../../core/config-error.js';
import type { ErrorPredicate } from '../../core/failures/failure-classification.js';
import {
  duration,
  flag,
  optionsObject,
  parseOptions,
  percentage,
  wholeNumber,
} from '../../core/option-schemas.js';
import { orOff, syncCallback } from '../../core/policy-schemas.js';
import type { RawOptions } from '../../core/policy.js';
import type { Backoff } from './backoff.js';
import type { BudgetSettings } from './retry-budget.js';

/** A retry's checked options. Durations are milliseconds, and `undefined` is off. */
export interface RetrySettings {
  readonly attempts: number;
  readonly backoff: Backoff;
  readonly retryIf?: ErrorPredicate;
  readonly retryOnTimeout: boolean;
  readonly budget?: BudgetSettings;
}

const DEFAULT_BACKOFF: Backoff = { min: 100, max: 5000 };

const pause = duration(0);
const range = optionsObject({ min: v.optional(pause), max: v.optional(pause) });
const shortest = v.pipe(
  pause,
  v.transform((min) => ({ min, max: undefined })),
);

const budget = optionsObject({
  percentage: v.optional(percentage, 20),
  window: v.optional(duration(), '10s'),
  minRetries: v.optional(wholeNumber(0), 3),
});

const definition = optionsObject({
  attempts: v.optional(wholeNumber(1, 1000), 3),
  backoff: v.optional(
    v.lazy((input) => (typeof input === 'object' ? range : shortest)),
    {},
  ),
  retryIf: v.optional(syncCallback<ErrorPredicate>()),
  retryOnTimeout: v.optional(flag, false),
  budget: v.optional(orOff(budget), {}),
});

export function parseRetrySettings(options: RawOptions, place: string): RetrySettings {
  const { backoff, ...settings } = parseOptions(definition, options, place);
  const min = backoff.min ?? Math.min(DEFAULT_BACKOFF.min, backoff.max ?? Infinity);
  const max = backoff.max ?? Math.max(DEFAULT_BACKOFF.max, min);
  if (min > max) {
    const cause = `backoff.min (${min}ms) must not be longer than backoff.max (${max}ms)`;
    throw new ResilienceConfigError(place, cause);
  }
  return { ...settings, backoff: { min, max } };
}
