import type { Next } from '../core/calls/call.js';
import { composeStages, methodStandingFor, stagesOf } from '../core/calls/pipeline.js';
import { ResilienceConfigError } from '../core/config-error.js';
import type { Environment } from '../core/environment.js';
import type { PolicyCatalogs } from '../core/policy-catalog.js';
import {
  ORDER,
  usesOf,
  type Policy,
  type PolicyKind,
  type PolicyUse,
  type Stage,
} from '../core/policy.js';
import { backpressure } from '../jobs/backpressure.kind.js';
import { circuitBreaker } from '../policies/circuit-breaker/circuit-breaker.kind.js';
import { hedge } from '../policies/hedge/hedge.kind.js';
import { rateLimit } from '../policies/rate-limit/rate-limit.kind.js';
import { retry } from '../policies/retry/retry.kind.js';
import type { UpstreamStats } from './replica.js';
import { upstream, type UpstreamPolicy } from './upstream-policy.js';
import { Upstream } from './upstream.js';

/** The services and providers that the module's `upstreams` declares. */
export class UpstreamRegistry {
  private readonly byPolicy = new Map<UpstreamPolicy, Upstream>();

  /** @internal */
  constructor(
    private readonly catalogs: PolicyCatalogs,
    private readonly environment: Environment,
  ) {
    for (const policy of catalogs.of(upstream).all()) this.upstreamOf(policy);
  }

  /**
   * An upstream by its name.
   *
   * @example
   * const stock = await upstreams.get('inventory').json<Stock>('/stock/7');
   */
  get(name: string): Upstream {
    return this.upstreamOf(this.catalogs.of(upstream).get(name, 'UpstreamRegistry.get'));
  }

  /** How each URL of every upstream stands. */
  stats(): UpstreamStats[] {
    return [...this.byPolicy.keys()].map((policy) => policy.stats());
  }

  private upstreamOf(policy: UpstreamPolicy): Upstream {
    let known = this.byPolicy.get(policy);
    known ??= new Upstream(policy, this.environment, (send) => this.compose(policy, send));
    this.byPolicy.set(policy, known);
    return known;
  }

  private compose(policy: UpstreamPolicy, send: Next) {
    const { environment } = this;
    const { settings, identity } = policy;
    const { name, place } = identity;
    const useOf = <P extends Policy>(
      kind: PolicyKind<P>,
      argument: unknown,
      generatedName = name,
    ): PolicyUse[] => {
      if (argument === undefined) return [];
      const catalog = this.catalogs.of(kind);
      const at = `${place}.${kind.wrapOption ?? ''}`;
      catalog.collect(argument, at);
      const use = catalog.resolve(argument, at, generatedName);
      return use ? [{ ...use, kind, place: at, isInherited: false }] : [];
    };
    const own: PolicyUse = { kind: upstream, policy, options: {}, place, isInherited: false };
    const rules = [settings.rateLimit].flat();
    const uses = [
      own,
      ...rules.flatMap((rule, index) =>
        useOf(rateLimit, rule, index ? `${name}#${index + 1}` : name),
      ),
      ...useOf(backpressure, settings.queue),
      ...useOf(retry, settings.retry),
      ...useOf(hedge, settings.hedge),
      ...useOf(circuitBreaker, settings.circuit),
    ];
    const [queue] = usesOf(backpressure, uses);
    if (queue && (queue.policy.settings.durable || queue.policy.answersAccepted(queue.options))) {
      const cause = 'must answer its caller, so it cannot be durable or accept jobs';
      throw new ResilienceConfigError(queue.place, cause);
    }

    const method = methodStandingFor({ name, key: name, uses, parameterCount: 1 });
    const { policiesOff, aroundMethod } = environment.settings;
    const innermost = aroundMethod?.(method, send) ?? send;
    const stages = stagesOf(policiesOff ? [own] : uses, method, environment)
      .map(perAttempt)
      .sort((a, b) => a.order - b.order);
    return {
      read: composeStages(stages, innermost),
      write: composeStages(
        stages.filter(({ order }) => order !== ORDER.hedge),
        innermost,
      ),
    };
  }
}

/** The upstream counts every request that it gets, so its limits do too. */
function perAttempt(stage: Stage): Stage {
  return stage.order === ORDER.rateLimit ? { ...stage, order: ORDER.pacing } : stage;
}
