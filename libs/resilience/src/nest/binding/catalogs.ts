import type { QueuePolicy } from '../../policies/backpressure/queues.js';
import type { CircuitPolicy } from '../../policies/circuit-breaker/circuits.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import type { Declaration } from '../decorators/declarations.js';
import { readFlag } from '../../core/option-schemas.js';
import type { RateLimitPolicy } from '../../policies/rate-limit/rate-limit-policy.js';
import type { RetryPolicy } from '../../policies/retry/retry-policy.js';
import type { Features } from './features.js';
import { PolicyCatalog } from '../../core/policy-catalog.js';

/** The catalog of each kind of policy, by the name of its decorator. */
export class Catalogs {
  readonly RateLimit: PolicyCatalog<RateLimitPolicy>;
  readonly CircuitBreaker: PolicyCatalog<CircuitPolicy>;
  readonly Retry: PolicyCatalog<RetryPolicy>;
  readonly Backpressure: PolicyCatalog<QueuePolicy>;

  constructor({ settings, rateLimits, circuits, retries, queues }: Features) {
    this.RateLimit = new PolicyCatalog(settings.rateLimits, {
      moduleOption: 'rateLimits',
      useOptions: ['cost'],
      hasRequiredOptions: true,
      feature: rateLimits,
      isInRedis: () => settings.redis !== undefined,
    });
    this.CircuitBreaker = new PolicyCatalog(settings.circuits, {
      moduleOption: 'circuits',
      useOptions: ['fallback'],
      feature: circuits,
      isInRedis: ({ shared }) => readFlag(shared) === true,
    });
    this.Retry = new PolicyCatalog(settings.retries, {
      moduleOption: 'retries',
      useOptions: [],
      feature: retries,
    });
    this.Backpressure = new PolicyCatalog(settings.queues, {
      moduleOption: 'queues',
      useOptions: ['priority', 'respond'],
      feature: queues,
    });
  }

  collect({ decorator, args, place }: Declaration): void {
    if (decorator === 'SkipRateLimit' || decorator === 'Priority') return;
    if (decorator === 'RateLimit' && args.length === 0) {
      throw new ResilienceConfigError(place, "needs a rule, such as { limit: 100, window: '1m' }");
    }
    for (const argument of args) this[decorator].collect(argument, place);
  }

  defineNamed(): void {
    for (const catalog of [this.RateLimit, this.CircuitBreaker, this.Retry, this.Backpressure]) {
      catalog.defineNamed();
    }
  }
}
