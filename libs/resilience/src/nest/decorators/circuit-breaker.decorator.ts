import type {
  CallbackNames,
  DecoratorFor,
  Fitting,
  ValuesOf,
  WithCallbacks,
} from './callback-types.js';
import { declarePolicy, declareSignalParameter } from './declarations.js';
import type { CircuitBreakerOptions } from '../../policies/circuit-breaker/circuit-breaker.options.js';

/**
 * Times calls out, and stops making them while the dependency behind them is failing.
 *
 * @example
 * \@CircuitBreaker({ name: 'payments', timeout: '2s', fallback: 'chargeLater' })
 * async charge(order: Order) {}
 */
export function CircuitBreaker<Given>(
  ...args: [
    optionsOrName?: WithCallbacks<CircuitBreakerOptions, CallbackNames['circuit'], Given> | string,
  ]
): DecoratorFor<Fitting<ValuesOf<Given>>> {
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
