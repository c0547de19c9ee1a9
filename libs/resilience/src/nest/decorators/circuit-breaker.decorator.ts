import { declarePolicy, declareSignalParameter, type PolicyDecorator } from './declarations.js';
import type { CircuitBreakerOptions } from '../../policies/circuit-breaker/circuit-breaker.options.js';

/**
 * Times calls out, and stops making them while the dependency behind them is failing.
 *
 * @example
 * \@CircuitBreaker({ name: 'payments', timeout: '2s', fallback: 'chargeLater' })
 * async charge(order: Order) {}
 */
export function CircuitBreaker(
  ...args: [optionsOrName?: CircuitBreakerOptions | string]
): PolicyDecorator {
  return declarePolicy('CircuitBreaker', args);
}

/**
 * Marks the parameter that receives this call's `AbortSignal`, which fires on a timeout or when
 * the caller leaves.
 *
 * @example
 * \@CircuitBreaker()
 * rates(\@CallSignal() signal?: AbortSignal) {
 *   return fetch(RATES_URL, { signal });
 * }
 */
export function CallSignal(): ParameterDecorator {
  return declareSignalParameter();
}
