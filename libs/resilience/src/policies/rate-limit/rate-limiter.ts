import { rejectSoon, StoreUnavailableError } from '../../core/errors.js';
import { duration, parseOptions, type Duration, type Numeric } from '../../core/option-schemas.js';
import { Charge, type Adjustment, type Verdict } from './charge.js';
import type { RateLimitPolicy } from './rate-limit-policy.js';
import type { RateLimitDecision } from './rate-limit.options.js';
import { capacityOf } from './rate-limit.settings.js';
import { misuse, readKey, readOptions } from './rate-limiter.arguments.js';
import type { RateLimits } from './rate-limits.js';

/**
 * What the policy is keyed by: an address, a user's id, an API key, or any id of your own.
 * `{ address }` is the quota of callers who had no user or API key.
 */
export type RateLimiterKey = string | string[] | number | bigint | { address: string };

export interface ConsumeOptions {
  /** Default: the policy's `cost` if that is a number, or else 1. */
  cost?: Numeric;
  /** This key's limit. Default: the policy's; needed when that is a function. */
  limit?: Numeric;
}

type Answer = RateLimitDecision | Promise<RateLimitDecision>;

const blockLength = duration();

/** Works on the quotas of named policies: the same ones that routes and methods charge. */
export class RateLimiter {
  /** @internal */
  constructor(private readonly limits: RateLimits) {}

  /** Spends permits if they fit. Under a leaky bucket it answers when the call's turn has come. */
  consume(policy: string, key: RateLimiterKey, cost?: Numeric | ConsumeOptions): Answer {
    const charge = this.chargeOf(this.policyOf(policy), key, cost);
    // No outcome will follow, so the call counts as settled.
    charge.refusalBlocks = charge.policy.settings.blockMs > 0;
    const verdict = this.limits.decideAlone(charge);
    return 'then' in verdict ? this.answerLater(charge, verdict) : this.answer(charge, verdict);
  }

  /** Says whether a call of cost 1 would pass, and spends nothing. */
  peek(policy: string, key: RateLimiterKey, options?: Pick<ConsumeOptions, 'limit'>): Answer {
    const charge = this.chargeOf(this.policyOf(policy), key, options);
    return this.adjust(charge, { action: 'peek', amount: 0 });
  }

  /** Gives back the permits spent last. It does not lift a block. */
  refund(policy: string, key: RateLimiterKey, cost?: Numeric | ConsumeOptions): Answer {
    const charge = this.chargeOf(this.policyOf(policy), key, cost);
    return this.adjust(charge, { action: 'refund', amount: charge.cost });
  }

  /** Forgets the key's use and lifts its block. */
  reset(policy: string, key: RateLimiterKey, options?: Pick<ConsumeOptions, 'limit'>): Answer {
    const charge = this.chargeOf(this.policyOf(policy), key, options, 1);
    return this.adjust(charge, { action: 'reset', amount: 0 });
  }

  /** Refuses the key for this long. It never shortens a block. */
  block(
    policy: string,
    key: RateLimiterKey,
    duration: Duration,
    options?: Pick<ConsumeOptions, 'limit'>,
  ): Answer {
    const charge = this.chargeOf(this.policyOf(policy), key, options, 1);
    const amount = parseOptions(blockLength, duration, 'RateLimiter.block');
    return this.adjust(charge, { action: 'block', amount });
  }

  private policyOf(name: string): RateLimitPolicy {
    return this.limits.byName.get(name) ?? this.refuseName(name);
  }

  private refuseName(name: string): never {
    const named = [...this.limits.byName.values()].filter(({ identity }) => !identity.generated);
    const names = named.map(({ identity }) => identity.name).join(', ') || 'none';
    throw misuse(name, `no rate limit has this name (defined: ${names})`);
  }

  private chargeOf(
    policy: RateLimitPolicy,
    key: unknown,
    given: unknown,
    unknownLimit?: number,
  ): Charge {
    const { settings } = policy;
    const options = given === undefined ? undefined : readOptions(policy, given);
    const limit =
      options?.limit ?? (typeof settings.limit === 'number' ? settings.limit : unknownLimit);
    if (limit === undefined) {
      const cause = 'its limit is a function of the request, so pass { limit } after the key';
      throw misuse(policy.identity.name, cause);
    }
    const cost = options?.cost ?? (typeof settings.cost === 'number' ? settings.cost : 1);
    return new Charge(policy, readKey(policy, key), limit, cost);
  }

  private answerLater(charge: Charge, verdict: Promise<Verdict>): Answer {
    return verdict.then((known) => this.answer(charge, known));
  }

  private answer(charge: Charge, { storeUnavailable, delayMs }: Verdict): Answer {
    if (storeUnavailable) return unavailable(charge);
    const decision = publicDecision(charge, charge.decision);
    return delayMs === 0 ? decision : this.afterTurn(decision, delayMs);
  }

  private async afterTurn(
    decision: RateLimitDecision,
    delayMs: number,
  ): Promise<RateLimitDecision> {
    await this.limits.waitForTurn(delayMs);
    return { ...decision, resetMs: Math.max(0, decision.resetMs - delayMs) };
  }

  private adjust(charge: Charge, adjustment: Adjustment): Answer {
    const answer = this.limits.adjust(charge, adjustment);
    if (!('then' in answer)) return publicDecision(charge, answer);
    return answer.then((decision) => {
      const denied = !decision && charge.policy.settings.onStoreError === 'deny';
      return denied ? unavailable(charge) : publicDecision(charge, decision);
    });
  }
}

function unavailable({ policy }: Charge): Promise<never> {
  return rejectSoon(new StoreUnavailableError(policy.identity.publicName));
}

/** A shadow rule never refuses, and neither does a failed store under `'allow'`. */
function publicDecision(
  { policy: { settings }, limit }: Charge,
  decision: RateLimitDecision | undefined,
): RateLimitDecision {
  if (decision && !settings.shadow) return decision;
  const counts = decision ?? { limit, remaining: capacityOf(settings, limit), resetMs: 0 };
  return { ...counts, allowed: true, retryAfterMs: 0 };
}
