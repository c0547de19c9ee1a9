import type { Invoke } from '../../core/call.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import { show } from '../../core/option-schemas.js';
import type { CircuitStats } from '../../core/policy-stats.js';
import type {
  Feature,
  Environment,
  PolicyIdentity,
  ProtectedMethod,
  RawOptions,
} from '../../core/policy.js';
import type { RedisConnection } from '../../redis/redis-connection.js';
import { CircuitPolicy } from './circuit-policy.js';
import { parseCircuitSettings, parseFallback, type Fallback } from './circuit-breaker.settings.js';
import { isTheFallback, resolveFallback, withFallback } from './fallback.js';
import { FleetStore } from './shared/fleet-store.js';
import { SharedGroup } from './shared/shared-group.js';

export type { CircuitPolicy };

/** Puts the fallback, if this place has one, around `stage`. */
function withItsFallback(
  policy: CircuitPolicy,
  fallback: Fallback | undefined,
  method: ProtectedMethod,
  stage: Invoke,
): Invoke {
  return fallback === undefined
    ? stage
    : withFallback(policy, resolveFallback(fallback, method), stage);
}

function fallbackAt(policy: CircuitPolicy, use: RawOptions, method: ProtectedMethod) {
  return parseFallback(use, method.name) ?? policy.settings.fallback;
}

/** All the breakers of one application. */
export class Circuits implements Feature<CircuitPolicy> {
  private readonly policies = new Map<string, CircuitPolicy>();
  private readonly sharedGroups: SharedGroup[] = [];

  constructor(private readonly context: Environment & { redis: RedisConnection | undefined }) {
    // A new subscription is a recovery too, so a policy that is defined late also catches up.
    context.redis?.onRecovery(() => void this.catchUp());
  }

  define(identity: PolicyIdentity, options: RawOptions): CircuitPolicy {
    const settings = parseCircuitSettings(options, identity.place);
    const store = settings.shared ? this.storeFor(identity, settings.halfOpenProbes) : undefined;
    const policy = new CircuitPolicy(identity, settings, this.context, store);
    this.policies.set(identity.name, policy);
    if (policy.group instanceof SharedGroup) this.sharedGroups.push(policy.group);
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
    const fallback = fallbackAt(policy, use, method);
    if (isTheFallback(fallback, method)) return next;
    const target = { next, takesSignal: method.signalIndex !== undefined };
    const guarded = policy.stage((circuit, call) => policy.run(circuit, call, target));
    return stacked ? guarded : withItsFallback(policy, fallback, method, guarded);
  }

  /** The outer stage: refuses before the queue, and falls back only after the last retry. */
  refuseWhileOpen(
    policy: CircuitPolicy,
    use: RawOptions,
    method: ProtectedMethod,
    next: Invoke,
  ): Invoke {
    const fallback = fallbackAt(policy, use, method);
    if (isTheFallback(fallback, method)) return next;
    const gated = policy.stage((circuit, call) => {
      const waitMs = circuit.isClosed ? 0 : circuit.waitMs(policy.clock.now());
      return waitMs > 0 ? policy.refuse(waitMs) : next(call);
    });
    return withItsFallback(policy, fallback, method, gated);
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

  /** An instance that starts while the fleet's circuit is open starts open. */
  async start(): Promise<void> {
    await this.catchUp();
  }

  /** Lets the fleet hear the last changes made here. */
  async close(): Promise<void> {
    await Promise.all(this.sharedGroups.map((group) => group.flush()));
  }

  private async catchUp(): Promise<void> {
    await Promise.all(this.sharedGroups.map((group) => group.catchUp()));
  }

  private storeFor({ publicName, place }: PolicyIdentity, probes: number): FleetStore {
    const { redis } = this.context;
    if (redis) return new FleetStore(redis, publicName, probes);
    throw new ResilienceConfigError(
      place,
      'shared needs Redis: give ResilienceModule the option redis',
    );
  }
}
