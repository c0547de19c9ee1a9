import type { Cancellation } from '../../core/calls/cancellation.js';
import type { Environment } from '../../core/environment.js';
import { OverloadedError } from '../../core/errors.js';
import type { Pauses } from '../../core/pauses.js';
import type { PolicyIdentity } from '../../core/policy.js';
import { RedisStores } from '../../redis/redis-stores.js';
import type { Adjustment, Charge, Verdict } from './charge.js';
import { RateLimitPolicy } from './rate-limit-policy.js';
import type { RateLimitDecision } from './rate-limit.options.js';
import type { RateLimitSettings } from './rate-limit.settings.js';
import { adjustWithoutRedis, decideWithoutRedis } from './store-failure.js';
import { MemoryQuotas, takeInMemory } from './stores/memory/memory-quotas.js';
import { RedisStore } from './stores/redis/redis-store.js';

export { Charge, type Verdict } from './charge.js';
export { RateLimitPolicy } from './rate-limit-policy.js';

const ADMITTED: Verdict = { refusedBy: undefined, storeUnavailable: false, delayMs: 0 };

/** All of an application's rate-limit policies. */
export class RateLimits {
  readonly byName = new Map<string, RateLimitPolicy>();
  /** Calls that wait their turn in a leaky bucket. */
  readonly pauses: Pauses;
  private readonly policies: RateLimitPolicy[] = [];
  private readonly store: RedisStore | undefined;

  constructor(private readonly context: Environment) {
    this.pauses = context.pauses;
    const { redis } = context.service(RedisStores);
    this.store = redis && new RedisStore(redis, context.settings.maxKeys);
  }

  define(identity: PolicyIdentity, settings: RateLimitSettings): RateLimitPolicy {
    const memory = new MemoryQuotas(settings, this.context.clock, this.context.settings.maxKeys);
    const shared = this.store?.define(identity.publicName, settings);
    const policy = new RateLimitPolicy(identity, settings, memory, shared);
    this.policies.push(policy);
    this.byName.set(identity.name, policy);
    return policy;
  }

  /** Decides one stage, all or nothing. A policy may appear in it once. It never rejects. */
  decide(charges: readonly Charge[]): Verdict | Promise<Verdict> {
    const { store } = this;
    if (!store) {
      if (charges.length === 1 && charges[0]) return this.decideAlone(charges[0]);
      takeInMemory(charges);
      return this.conclude(charges, undefined);
    }
    const steps = store.takeLocally(charges);
    if (steps.length === 0) return this.conclude(charges, decideWithoutRedis(charges));
    return new Promise((resolve) => {
      store.take(steps, charges, () => {
        resolve(this.conclude(charges, decideWithoutRedis(charges)));
      });
    });
  }

  /** As `decide` for a stage of one, which in memory needs no list. */
  decideAlone(charge: Charge): Verdict | Promise<Verdict> {
    if (this.store) return this.decide([charge]);
    const { memory, counts } = charge.policy;
    const now = memory.now();
    const allowed = memory.check(charge, now);
    memory.finish(charge, now, allowed);
    if (!allowed || charge.delayMs > 0) return this.conclude([charge], undefined);
    counts.allowed++;
    return ADMITTED;
  }

  /** Waits out a verdict's delay. Rejects if the caller gives up or the app closes. */
  async waitForTurn(delayMs: number, cancellation?: Cancellation): Promise<undefined> {
    await this.pauses.wait(delayMs, cancellation);
    if (cancellation?.cancelled) throw cancellation.reason;
    if (!this.pauses.closed) return undefined;
    this.context.events.refused('shutdown', 'shutting_down');
    throw new OverloadedError('shutting_down', 'shutdown');
  }

  /** Ends a call under a policy that counts only failures or successes. */
  settle(charge: Charge, outcome: 'success' | 'failure' | 'refused'): void {
    const { count, blockMs } = charge.policy.settings;
    if (outcome === 'refused' || count === (outcome === 'success' ? 'failures' : 'successes')) {
      this.release(charge);
    } else if (count !== 'all') {
      if (blockMs > 0) charge.holder?.confirm?.(charge);
      charge.holder = undefined;
    }
  }

  /** Undoes a charge, if it was spent and not yet settled. */
  release(charge: Charge): void {
    const { holder, decision } = charge;
    if (!holder) return;
    charge.holder = undefined;
    holder.release(charge);
    if (decision) decision.remaining += charge.cost;
  }

  /** Gives no decision if Redis failed and the policy does not limit locally. */
  adjust(
    charge: Charge,
    adjustment: Adjustment,
  ): RateLimitDecision | Promise<RateLimitDecision | undefined> {
    const { memory, shared } = charge.policy;
    if (!shared) return memory.adjust(charge, adjustment);
    // What an earlier outage left in memory must not come back with the next one.
    if (adjustment.action === 'reset') memory.adjust(charge, adjustment);
    return shared
      .adjust(charge, adjustment)
      .then((decision) => decision ?? adjustWithoutRedis(charge, adjustment));
  }

  /** Sends Redis what it is still owed, so call it before the connection closes. */
  async close(): Promise<void> {
    this.pauses.close();
    for (const { memory, shared } of this.policies) {
      memory.clear();
      shared?.close();
    }
    await this.store?.drain();
  }

  private conclude(charges: readonly Charge[], denier: Charge | undefined): Verdict {
    let refusedBy: Charge | undefined;
    let longestMs = 0;
    for (const charge of charges) {
      const waitMs = charge.retryAfterMs;
      if (waitMs <= longestMs || charge.policy.settings.shadow) continue;
      refusedBy = charge;
      longestMs = waitMs;
    }
    const refuser = refusedBy ?? denier;
    if (!refuser) return this.admit(charges);
    for (const charge of charges) this.release(charge);
    const { counts, identity } = refuser.policy;
    counts.refused++;
    this.context.events.refused(identity.name, refusedBy ? 'rate_limited' : 'store_unavailable');
    return { refusedBy: refuser, storeUnavailable: !refusedBy, delayMs: 0 };
  }

  private admit(charges: readonly Charge[]): Verdict {
    let delayMs = 0;
    for (const { policy, decision, delayMs: ownDelayMs } of charges) {
      if (decision?.allowed === false) {
        policy.counts.shadowRefused++;
        this.context.events.refused(policy.identity.name, 'rate_limited', true);
        continue;
      }
      policy.counts.allowed++;
      if (ownDelayMs > delayMs && !policy.settings.shadow) delayMs = ownDelayMs;
    }
    return delayMs === 0 ? ADMITTED : { ...ADMITTED, delayMs };
  }
}
