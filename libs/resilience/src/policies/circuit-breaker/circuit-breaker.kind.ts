import type { Call } from '../../core/calls/call.js';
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
import type { Circuit } from './circuit.js';
import { recoverWith, withFallback } from './fallback.js';
import { FleetStore } from './shared/fleet-store.js';

export const circuitBreaker: PolicyKind<CircuitPolicy> = {
  decorator: 'CircuitBreaker',
  key: 'circuits',
  wrapOption: 'circuit',
  schema: circuitSchema,
  useOptions: ['fallback'],
  liveOptions: [
    'timeout',
    'errorThresholdPercentage',
    'volumeThreshold',
    'window',
    'consecutiveFailures',
    'slowCall',
    'resetTimeout',
    'halfOpenProbes',
  ],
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
  if (!settings.shared) return undefined;
  const { redis } = environment.service(RedisStores);
  if (redis) return new FleetStore(redis, publicName);
  if (environment.settings.isTest) return undefined;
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
  const circuitOf = ({ self, args, target }: Call): Circuit =>
    target ? policy.group.forTarget(target.key) : policy.group.forArguments(self, args);
  // A method that retries waits out a named pause.
  const patienceMs = (): number =>
    method.uses.reduce((longest, use) => Math.max(longest, use.policy.patienceMs ?? 0), 0);
  const patiently = (run: Stage['run']): Stage['run'] =>
    fallback === undefined ? policy.line.patiently(run, circuitOf) : run;

  const stages: Stage[] = [];
  // It falls back only after the last retry.
  if (fallback !== undefined) {
    const run = withFallback(policy, circuitOf, recoverWith(fallback, method));
    stages.push({ order: ORDER.circuitOpen, run });
  }
  // A call that the breaker would refuse takes no place in a queue, and no provider's permit.
  if (method.uses.length > 1) {
    const early = (waits: boolean): Stage['run'] =>
      patiently(async (call, next) => {
        const waitMs = policy.waitMs(circuitOf(call), call, patienceMs());
        if (waits && waitMs > 0) await policy.wait(waitMs, call);
        return await next(call);
      });
    // A job is stored whatever the circuit says, and meets it when it runs.
    if (!method.uses.some((use) => use.policy.answersAccepted?.(use.options))) {
      stages.push({ order: ORDER.circuitOpen, run: early(false) });
    }
    if (method.uses.some(({ kind }) => kind.wrapOption === 'rateLimit')) {
      stages.push({ order: ORDER.pacing - 1, run: early(true) });
    }
  }
  stages.push({
    order: ORDER.breaker,
    run: patiently((call, next) => policy.run(circuitOf, call, next, patienceMs())),
  });
  return stages;
}
