import type { Invoke } from '../../core/calls/call.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import type { Environment } from '../../core/environment.js';
import {
  ORDER,
  type PolicyIdentity,
  type PolicyKind,
  type PolicyUse,
  type ProtectedMethod,
  type Stage,
} from '../../core/policy.js';
import { RedisStores } from '../../redis/redis-stores.js';
import { CIRCUIT_METRICS } from './circuit-breaker.metrics.js';
import { circuitSchema, parseFallback, type CircuitSettings } from './circuit-breaker.settings.js';
import { CircuitPolicy } from './circuit-policy.js';
import { resolveFallback, withFallback } from './fallback.js';
import { FleetStore } from './shared/fleet-store.js';

export const circuitBreaker: PolicyKind<CircuitPolicy> = {
  decorator: 'CircuitBreaker',
  key: 'circuits',
  wrapOption: 'circuit',
  schema: circuitSchema,
  useOptions: ['fallback'],
  metrics: CIRCUIT_METRICS,
  isShared: ({ shared }) => shared,
  create: (identity, settings, environment) =>
    new CircuitPolicy(identity, settings, environment, storeFor(identity, settings, environment)),
  stages: (uses, method) => uses.flatMap((use) => stagesOf(use, method)),
};

function storeFor(
  { publicName, place }: PolicyIdentity,
  settings: CircuitSettings,
  environment: Environment,
) {
  if (!settings.shared || environment.settings.policiesOff) return undefined;
  const { redis } = environment.service(RedisStores);
  if (redis) return new FleetStore(redis, publicName, settings.halfOpenProbes);
  throw new ResilienceConfigError(
    place,
    'shared needs Redis: give ResilienceModule the option redis',
  );
}

function stagesOf(
  { policy, options, isInherited }: PolicyUse<CircuitPolicy>,
  method: ProtectedMethod,
): Stage[] {
  const fallback = parseFallback(options, method.name) ?? policy.settings.fallback;
  if (fallback === method.key) {
    // A breaker on a class reaches the fallback method too, which must work while it is open.
    if (isInherited) return [];
    throw new ResilienceConfigError(method.name, 'a method cannot be its own fallback');
  }
  const breaker = (next: Invoke): Invoke =>
    policy.stage((circuit, call) => policy.run(circuit, call, next));
  // It refuses before the queue, and falls back only after the last retry.
  const outer = (next: Invoke): Invoke => {
    const gated =
      method.uses.length === 1
        ? next
        : policy.stage((circuit, call) => {
            const waitMs = circuit.isClosed ? 0 : circuit.waitMs(policy.clock.now());
            return waitMs > 0 ? policy.refuse(waitMs) : next(call);
          });
    if (fallback === undefined) return gated;
    return withFallback(policy, resolveFallback(fallback, method), gated);
  };
  return [
    { order: ORDER.circuitOpen, wrap: outer },
    { order: ORDER.breaker, wrap: breaker },
  ];
}
