import { type Invoke } from '../../core/calls/call.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import { show } from '../../core/option-schemas.js';
import type { ProtectedMethod } from '../../core/policy.js';
import type { CircuitPolicy } from './circuit-policy.js';
import type { ArgumentsFunction, Fallback } from './circuit-breaker.settings.js';

/** Turns a method's name into a function that calls it on whichever instance took the call. */
export function resolveFallback(fallback: Fallback, method: ProtectedMethod): ArgumentsFunction {
  if (typeof fallback === 'function') return fallback;
  const { owner, name } = method;
  if (typeof Reflect.get(owner.prototype as object, fallback) !== 'function') {
    const cause = `fallback ${show(fallback)} is not a method of ${owner.name}`;
    throw new ResilienceConfigError(name, cause);
  }
  return function (this: object, ...args) {
    return (Reflect.get(this, fallback) as ArgumentsFunction).apply(this, args);
  };
}

export function withFallback(
  policy: CircuitPolicy,
  fallback: ArgumentsFunction,
  next: Invoke,
): Invoke {
  return (call) =>
    next(call).catch((error: unknown) => {
      const unwanted = call.cancellation.cancelled || call.hasOutput;
      if (unwanted || !policy.deservesFallback(error)) throw error;
      policy.counters.fallbacks++;
      return fallback.call(call.self, ...call.args, error);
    });
}
