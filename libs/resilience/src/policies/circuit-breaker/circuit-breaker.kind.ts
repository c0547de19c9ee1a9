import type { Call, Invoke } from '../../core/calls/call.js';
import type { Completion } from '../../core/calls/completion.js';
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
  if (!settings.shared || environment.settings.policiesOff) return undefined;
  const { redis } = environment.service(RedisStores);
  if (redis) return new FleetStore(redis, publicName);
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
  const neighbour = (option: string) => method.uses.find(({ kind }) => kind.wrapOption === option);
  const retry = neighbour('retry')?.policy as
    { settings: { backoff: { max: number } } } | undefined;
  // A method that retries waits out a named pause. So does an event, which nobody would send again.
  const patienceMs = ({ origin }: Call): number =>
    Math.max(
      retry?.settings.backoff.max ?? 0,
      origin === 'event' ? policy.settings.resetTimeout : 0,
    );
  const circuitOf = ({ self, args }: Call): Circuit => policy.group.forArguments(self, args);
  /** Ends the call if the app's `key` function throws. */
  const find = (call: Call, done: Completion): Circuit | undefined => {
    try {
      return circuitOf(call);
    } catch (error) {
      done.reject(error);
      return undefined;
    }
  };
  const check =
    (next: Invoke, waits: boolean): Invoke =>
    (call, done) => {
      const circuit = find(call, done);
      if (circuit) policy.check(circuit, call, done, next, patienceMs(call), waits);
    };

  // It refuses before the queue, and falls back only after the last retry.
  const outermost = (next: Invoke): Invoke => {
    const checked = method.uses.length === 1 ? next : check(next, false);
    if (fallback === undefined) return checked;
    return withFallback(policy, circuitOf, recoverWith(fallback, method), checked);
  };
  const breaker =
    (next: Invoke): Invoke =>
    (call, done) => {
      const circuit = find(call, done);
      if (circuit) policy.run(circuit, call, done, next, patienceMs(call));
    };
  return [
    { order: ORDER.circuitOpen, wrap: outermost },
    {
      order: ORDER.pacing - 1,
      wrap: (next) => (neighbour('rateLimit') ? check(next, true) : next),
    },
    { order: ORDER.breaker, wrap: breaker },
  ];
}
