import type { Invoke } from '../common/call.js';
import { ResilienceConfigError } from '../common/config-error.js';
import { show } from '../common/option-schemas.js';
import type { CircuitStats } from '../common/policy-stats.js';
import type {
  Feature,
  FeatureContext,
  PolicyIdentity,
  ProtectedMethod,
  RawOptions,
} from '../common/policy.js';
import type { RedisConnection } from '../redis/redis-connection.js';
import { CircuitPolicy } from './circuit-policy.js';
import { parseCircuitSettings, parseFallback } from './circuit-settings.js';
import { resolveFallback, withFallback } from './fallback.js';

export type { CircuitPolicy };

function fallingBack(
  policy: CircuitPolicy,
  use: RawOptions,
  method: ProtectedMethod,
  next: Invoke,
): Invoke {
  const fallback = parseFallback(use, method.name) ?? policy.settings.fallback;
  return fallback === undefined
    ? next
    : withFallback(policy, resolveFallback(fallback, method), next);
}

/** All the breakers of one application. */
export class Circuits implements Feature<CircuitPolicy> {
  private readonly policies = new Map<string, CircuitPolicy>();

  constructor(private readonly context: FeatureContext & { redis: RedisConnection | undefined }) {}

  define(identity: PolicyIdentity, options: RawOptions): CircuitPolicy {
    const settings = parseCircuitSettings(options, identity.place);
    if (settings.shared && !this.context.redis) {
      throw new ResilienceConfigError(identity.place, "shared needs the module's redis option");
    }
    const policy = new CircuitPolicy(identity, settings, this.context);
    this.policies.set(identity.name, policy);
    return policy;
  }

  /** The inner stage: the breaker and its timeout. When `stacked`, the outer stage falls back. */
  protect(
    policy: CircuitPolicy,
    use: RawOptions,
    method: ProtectedMethod,
    next: Invoke,
    stacked = false,
  ): Invoke {
    const target = { next, takesSignal: method.signalIndex !== undefined };
    const guarded = policy.stage((circuit, call) => policy.run(circuit, call, target));
    return stacked ? guarded : fallingBack(policy, use, method, guarded);
  }

  /** The outer stage: refuses before the queue, and falls back only after the last retry. */
  refuseWhileOpen(
    policy: CircuitPolicy,
    use: RawOptions,
    method: ProtectedMethod,
    next: Invoke,
  ): Invoke {
    const gated = policy.stage((circuit, call) => {
      const waitMs = circuit.waitMs(policy.clock.now());
      return waitMs > 0 ? policy.refuse(waitMs) : next(call);
    });
    return fallingBack(policy, use, method, gated);
  }

  named(name: string): CircuitPolicy {
    const policy = this.policies.get(name);
    if (policy) return policy;
    const known = [...this.policies.keys()].join(', ') || 'none';
    const cause = `no circuit is named ${show(name)} (the circuits are: ${known})`;
    throw new ResilienceConfigError('CircuitRegistry.get', cause);
  }

  stats(): CircuitStats[] {
    return Array.from(this.policies.values(), (policy) => policy.stats());
  }

  async start(): Promise<void> {}

  close(): void {}
}
