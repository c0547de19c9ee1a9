import { by, metricsOf } from '../../core/metric.js';
import { ORDER, type PolicyKind, type PolicyUse } from '../../core/policy.js';
import { RedisStores } from '../../redis/redis-stores.js';
import type { RateLimitPolicy } from './rate-limit-policy.js';
import type { RateLimitStats } from './rate-limit-policy.js';
import { rateLimitSchema } from './rate-limit.settings.js';
import { RateLimits } from './rate-limits.js';
import { limitCalls } from './rules/limit-calls.js';
import { Rule } from './rules/rule.js';

const { counter } = metricsOf(({ name }: RateLimitStats) => ({ policy: name }));

export const rateLimit: PolicyKind<RateLimitPolicy> = {
  decorator: 'RateLimit',
  key: 'rateLimits',
  wrapOption: 'rateLimit',
  globalOption: 'globalRateLimit',
  accumulates: true,
  schema: rateLimitSchema,
  useOptions: ['cost'],
  metrics: [
    counter('rate_limit_decisions_total', 'Rate-limit decisions.', (l) =>
      by('outcome', { allowed: l.allowed, refused: l.refused, shadow_refused: l.shadowRefused }),
    ),
    counter(
      'rate_limit_store_errors_total',
      'Decisions that Redis could not make.',
      (l) => l.storeErrors,
    ),
  ],
  isShared: (_settings, environment) => environment.service(RedisStores).redis !== undefined,
  create: (identity, settings, environment) =>
    environment.service(RateLimits).define(identity, settings),
  stages(uses, method, environment) {
    // A handler's rules are decided by the gate and the guards, not around its call.
    if (method.handler) return [];
    const limits = environment.service(RateLimits);
    const rules = rulesOf(uses);
    return [
      {
        order: ORDER.rateLimit,
        contextFree: true,
        wrap: (next) => limitCalls(limits, rules, next),
      },
    ];
  },
};

export function rulesOf(uses: readonly PolicyUse<RateLimitPolicy>[]): Rule[] {
  return uses.map(({ place, policy, options }) => Rule.at(place, policy, options));
}
