import { ResilienceConfigError } from '../../core/config-error.js';
import { by, metricsOf } from '../../core/metric.js';
import { show } from '../../core/option-schemas.js';
import type { PolicyKind, PolicyUse } from '../../core/policy.js';
import { RedisStores } from '../../redis/redis-stores.js';
import type { RateLimitPolicy, RateLimitStats } from './rate-limit-policy.js';
import { rateLimitSchema } from './rate-limit.settings.js';
import { RateLimits } from './rate-limits.js';
import { callStages } from './rules/call-stages.js';
import { Rule } from './rules/rule.js';

const { counter, gauge } = metricsOf(({ name }: RateLimitStats) => ({ policy: name }));

export const rateLimit: PolicyKind<RateLimitPolicy> = {
  decorator: 'RateLimit',
  key: 'rateLimits',
  wrapOption: 'rateLimit',
  globalOption: 'globalRateLimit',
  accumulates: true,
  schema: rateLimitSchema,
  useOptions: ['cost', 'actualCost'],
  liveOptions: ['limit', 'burst', 'cost', 'block', 'wait', 'maxWaiters', 'shadow'],
  metrics: [
    counter('rate_limit_decisions_total', 'Rate-limit decisions.', (l) =>
      by('outcome', { allowed: l.allowed, refused: l.refused, shadow_refused: l.shadowRefused }),
    ),
    counter(
      'rate_limit_store_errors_total',
      'Decisions that Redis could not make.',
      (l) => l.storeErrors,
    ),
    gauge('rate_limit_waiting', 'Calls that wait for a permit.', (l) => l.waiting),
    counter('rate_limit_waits_total', 'Calls that had to wait for a permit.', (l) => l.waited),
    counter(
      'rate_limit_wait_seconds_total',
      'Time that calls waited for a permit.',
      (l) => l.waitedMs / 1000,
    ),
    counter('rate_limit_pauses_total', 'Pauses that a dependency asked for.', (l) => l.pauses),
  ],
  isShared: (_settings, environment) => environment.service(RedisStores).redis !== undefined,
  create: (identity, settings, environment) =>
    environment.service(RateLimits).define(identity, settings),
  stages(uses, method, environment) {
    // A handler's rules are decided by the gate and the guards, not around its call.
    if (method.handler) return [];
    for (const use of uses) checkKey(use, method.name);
    return callStages(environment.service(RateLimits), rulesOf(uses));
  },
};

export function rulesOf(uses: readonly PolicyUse<RateLimitPolicy>[]): Rule[] {
  return uses.map(({ place, policy, options }) => Rule.at(place, policy, options));
}

function checkKey({ policy, place }: PolicyUse<RateLimitPolicy>, method: string): void {
  const { key } = policy.settings;
  if (key === undefined || key === 'global' || typeof key === 'function') return;
  throw new ResilienceConfigError(
    place,
    `key ${show(key)} needs a request, and ${method} is not a handler, so all callers would share one quota. ` +
      "Use a function of the method's arguments, or key: 'global'",
  );
}
