import { RESTART_AS_STREAM, type Invoke } from '../../core/call.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import { siteAt } from '../../nest/decorators/method-site.js';
import { show } from '../../core/option-schemas.js';
import type { ProtectedMethod } from '../../core/policy.js';
import type { CircuitPolicy } from './circuit-policy.js';
import type { ArgumentsFunction, Fallback } from './circuit-breaker.settings.js';

/** A breaker on a class reaches the fallback method too, which must work while it is open. */
export function isTheFallback(fallback: Fallback | undefined, method: ProtectedMethod): boolean {
  if (typeof fallback !== 'string' || !method.name.endsWith(`.${fallback}`)) return false;
  const declarations = siteAt(method.owner.prototype as object, fallback)?.declarations;
  if (!declarations?.some(({ decorator }) => decorator === 'CircuitBreaker')) return true;
  throw new ResilienceConfigError(method.name, 'a method cannot be its own fallback');
}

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
      const unwanted = call.cancellation?.cancelled === true || call.sink?.emitted === true;
      if (unwanted || error === RESTART_AS_STREAM || !policy.deservesFallback(error)) throw error;
      policy.counters.fallbacks++;
      return fallback.call(call.self, ...call.args, error);
    });
}
