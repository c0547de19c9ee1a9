import { declarePolicy, type PolicyDecorator } from './declarations.js';
import type { RetryOptions } from '../../policies/retry/retry.options.js';

/**
 * Runs a method again after a failure, with a growing pause and within a budget.
 *
 * @example
 * \@Retry({ attempts: 4, backoff: '200ms' })
 * async latestRates() {}
 */
export function Retry(...args: [optionsOrName?: RetryOptions | string]): PolicyDecorator {
  return declarePolicy('Retry', args);
}
