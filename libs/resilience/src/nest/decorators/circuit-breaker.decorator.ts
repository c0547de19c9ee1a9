import { declarePolicy, declareSignalParameter, type PolicyDecorator } from './declarations.js';
import type { CircuitBreakerOptions } from '../../policies/circuit-breaker/circuit-breaker.options.js';

/** Times calls out, and stops making them while the dependency behind them is failing. */
export function CircuitBreaker(
  ...args: [optionsOrName?: CircuitBreakerOptions | string]
): PolicyDecorator {
  return declarePolicy('CircuitBreaker', args);
}

/** Marks the parameter that receives this call's `AbortSignal`. */
export function CallSignal(): ParameterDecorator {
  return declareSignalParameter();
}
