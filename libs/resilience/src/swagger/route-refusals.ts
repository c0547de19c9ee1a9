import type { RefusalCode } from '../core/errors.js';
import type { HandlerPlan } from '../nest/transports/handler-plan.js';
import type { RateLimitSettings } from '../policies/rate-limit/rate-limit.settings.js';

const CODES: Partial<Record<string, readonly RefusalCode[]>> = {
  RateLimit: ['rate_limited'],
  CircuitBreaker: ['circuit_open', 'timeout'],
  Backpressure: ['queue_full', 'queue_timeout', 'dropped', 'store_unavailable', 'timeout'],
};

export function enforcedRules({ rules }: HandlerPlan): RateLimitSettings[] {
  return rules.all.map(({ policy }) => policy.settings).filter(({ shadow }) => !shadow);
}

/** The ways in which a route may be refused. `injected` are the decorators of its providers. */
export function refusalsOf(
  plan: HandlerPlan,
  injected: readonly string[],
  shedsOverload: boolean,
): RefusalCode[] {
  const rules = enforcedRules(plan);
  const decorators = plan.operational ? [] : [...injected];
  if (rules.length > 0) decorators.push('RateLimit');
  if (plan.hasCircuit) decorators.push('CircuitBreaker');
  if (plan.hasQueue) decorators.push('Backpressure');

  const codes = new Set(decorators.flatMap((decorator) => CODES[decorator] ?? []));
  if (rules.some(({ onStoreError }) => onStoreError === 'deny')) codes.add('store_unavailable');
  if (shedsOverload && !plan.operational && plan.priority !== 'critical') codes.add('overloaded');
  return [...codes];
}
