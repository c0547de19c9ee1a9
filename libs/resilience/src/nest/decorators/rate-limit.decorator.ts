import type { RateLimitOptions } from '../../policies/rate-limit/rate-limit.options.js';
import type {
  CallbackNames,
  DecoratorFor,
  Fitting,
  UnlessForRequest,
  ValuesOf,
  WithCallbacks,
} from './callback-types.js';
import { declarePolicy, type PolicyDecorator } from './declarations.js';

type Rule<Given> = WithCallbacks<RateLimitOptions, CallbackNames['rateLimit'], Given> | string;

/**
 * Limits how often a client may call a route, or how often the app calls a provider's method. Each
 * rule is a set of options or a policy's name, and all of them apply.
 *
 * @example
 * @RateLimit({ limit: 100, window: '1m' }, { key: 'user', limit: 5000, window: { calendar: 'day' } })
 * search() {}
 *
 * @example
 * @RateLimit({ name: 'provider', limit: 500, window: '1m', wait: '30s' })
 * async complete(prompt: string) {}
 */
export function RateLimit<First, Second, Third>(
  ...rules: [Rule<First>?, Rule<Second>?, Rule<Third>?, ...Rule<unknown>[]]
): DecoratorFor<Fitting<UnlessForRequest<ValuesOf<First> | ValuesOf<Second> | ValuesOf<Third>>>> {
  return declarePolicy('RateLimit', rules);
}

/**
 * Skips the named rules inherited from the module or the class; with no name, all of them.
 *
 * @example
 * @SkipRateLimit()
 * webhook() {}
 */
export function SkipRateLimit(...names: string[]): PolicyDecorator {
  return declarePolicy('SkipRateLimit', names);
}
