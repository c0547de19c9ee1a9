import { randomUUID } from 'node:crypto';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { afterEach } from '@jest/globals';
import { Background } from '../../libs/resilience/src/core/calls/background.js';
import { Cancellation } from '../../libs/resilience/src/core/cancellation.js';
import { Environment } from '../../libs/resilience/src/core/environment.js';
import { ResilienceEvents } from '../../libs/resilience/src/core/events.js';
import { PolicyCatalog } from '../../libs/resilience/src/core/policy-catalog.js';
import { rateLimit } from '../../libs/resilience/src/policies/rate-limit/rate-limit.kind.js';
import { RedisStores } from '../../libs/resilience/src/redis/redis-stores.js';
import { ManualClock } from '../../libs/resilience/src/testing/manual-clock.js';
import { RateLimiter } from '../../libs/resilience/src/policies/rate-limit/rate-limiter.js';
import { Charge } from '../../libs/resilience/src/policies/rate-limit/charge.js';
import { keyOfValue } from '../../libs/resilience/src/policies/rate-limit/keys/client-key.js';
import { RateLimits } from '../../libs/resilience/src/policies/rate-limit/rate-limits.js';
import { RedisConnection } from '../../libs/resilience/src/redis/redis-connection.js';
import type { RedisTarget } from '../../libs/resilience/src/redis/redis-target.js';
import { withVirtualTime } from './virtual-time-redis.js';

const closers: (() => Promise<void>)[] = [];

afterEach(async () => {
  for (const close of closers.splice(0).reverse()) await close();
});

/** A started connection that is closed after the test. The timeout suits a busy machine. */
export async function connect(target: RedisTarget, timeoutMs = 5000, prefix = 'test') {
  const events = new ResilienceEvents();
  const changes = [];
  events.ofType('store').subscribe((event) => changes.push(event));
  const redis = new RedisConnection({ store: 'redis', target, prefix, timeoutMs }, { events });
  closers.push(() => redis.close());
  await redis.start();
  return { redis, changes };
}

/** One instance's rate limits, with no Nest around them. */
export function limiterRig(
  policies: Record<string, object>,
  { redis = undefined as RedisConnection, maxKeys = 1_000_000, clock = new ManualClock() } = {},
) {
  const environment = new Environment(clock, { maxKeys });
  environment.provide(RedisStores, { redis } as RedisStores);
  const { events } = environment;
  const limits = environment.service(RateLimits);
  closers.push(() => limits.close());
  const catalog = new PolicyCatalog(rateLimit, policies as never, environment);
  catalog.defineNamed();
  const stats = () => catalog.all().map((policy) => policy.stats());
  const update = (name: string, changes) => catalog.prepareUpdate(name, changes, 'test')();
  const limiter = new RateLimiter(limits);
  const charge = (name: string, key: string, cost = 1, limit?: number) => {
    const policy = limits.byName.get(name);
    const perWindow = limit ?? (policy.settings.limit as number);
    return new Charge(policy, key === '*' ? key : keyOfValue(key), perWindow, cost);
  };
  /** Makes the calls at once, and counts those that pass. */
  const admitted = async (name: string, key: string, calls: number) => {
    const all = await Promise.all(Array.from({ length: calls }, () => limiter.consume(name, key)));
    return all.filter(({ allowed }) => allowed).length;
  };
  return { limits, limiter, clock, events, charge, admitted, stats, update };
}

/** Instances on one manual clock: one in memory, or several on a Redis that follows that clock. */
export function fleetRig(
  policies,
  redis?: RedisConnection,
  { size = 1, date = new Date(1.8e12) } = {},
) {
  const clock = new ManualClock(date);
  const prefix = randomUUID();
  const instances = Array.from({ length: size }, () =>
    limiterRig(policies, { clock, redis: redis && withVirtualTime(redis, prefix, clock) }),
  );
  const isBusy = () =>
    instances.some(({ limits: { store } }: any) => store.sender?.busy || store.redis?.running);
  const settle = async () => {
    do await nextTurn();
    while (isBusy());
  };
  /** Time stands still while Redis is asked. */
  const advance = async (ms: number, stepMs = 10) => {
    await settle();
    for (let left = ms; left > 0; left -= stepMs) {
      clock.advanceSync(Math.min(left, stepMs));
      await settle();
    }
  };
  /** Starts a call. `uses` are a policy's name, a key and a cost; the result is filled in later. */
  const start = (uses: [string, string, number?][], { on = 0, origin, ...subject } = {} as any) => {
    const { limits, charge } = instances[on];
    const caller = new Cancellation();
    const call: any = { cancel: () => caller.cancel(new Error('left')) };
    const charges = uses.map((use) => charge(...use));
    Object.defineProperty(call, 'charges', { value: charges });
    const answer = limits.admit(charges, {
      args: () => [],
      hangUp: () => caller,
      background: origin && new Background(origin),
      ...subject,
    });
    Promise.resolve(answer).then(
      (refusal) => {
        call[refusal ? 'refusedAt' : 'ranAt'] = clock.now();
        call.retryAfterMs = refusal?.charge.retryAfterMs;
      },
      (error) => (call.error = error),
    );
    return call;
  };
  return { ...instances[0], instances, prefix, advance, settle, start };
}
