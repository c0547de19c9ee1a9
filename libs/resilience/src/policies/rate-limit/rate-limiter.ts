import { ResilienceConfigError } from '../../core/config-error.js';
import { StoreUnavailableError } from '../../core/errors.js';
import {
  duration,
  parseOptions,
  readWholeNumber,
  show,
  type Duration,
  type Numeric,
} from '../../core/option-schemas.js';
import { Charge, type Adjustment, type ChargedPolicy } from './charge.js';
import { GLOBAL_KEY, keyOfAddress, keyOfAddressOrValue, keyOfValue } from './keys/client-key.js';
import type { BillingAnchor, RateLimitDecision } from './rate-limit.options.js';
import { calendarFrom } from './rate-limit.settings.js';
import type { RateLimits } from './rate-limits.js';
import { keyText } from '../../core/key-text.js';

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
  /** Where this key's billing cycle starts, or `null` for none. Needed to spend when the policy's is a function. */
  anchor?: BillingAnchor | null;
}

/** Permits set aside for work whose cost is not known yet. */
export interface Reservation extends RateLimitDecision {
  /**
   * Charges `actual` in place of the estimate, past the limit if need be, and describes the quota.
   * Only the first call acts, and none does if the reservation was refused.
   */
  settle(actual: Numeric): Promise<RateLimitDecision>;
}

type LimitOption = Pick<ConsumeOptions, 'limit' | 'anchor'>;

const blockLength = duration();

/**
 * Works on the quotas of named policies: the same ones that routes and methods charge. An unknown
 * policy, or a bad key or cost, rejects with a `ResilienceConfigError`.
 *
 * @example
 * const { allowed, retryAfterMs } = await limiter.consume('sms', phone);
 */
export class RateLimiter {
  /** @internal */
  constructor(private readonly limits: RateLimits) {}

  /** Spends permits if they fit. Under `wait` or a leaky bucket it answers when its turn has come. */
  async consume(
    policy: string,
    key: RateLimiterKey,
    cost?: Numeric | ConsumeOptions,
  ): Promise<RateLimitDecision> {
    const charge = this.chargeToSpend(policy, key, cost);
    const answer = this.limits.admit([charge]);
    // In memory the answer is there at once, and waiting for it would cost more than the decision.
    if (answer instanceof Promise) await answer;
    return answerOf(charge);
  }

  /**
   * As `consume`, for a cost that is corrected later.
   *
   * @example
   * const reservation = await limiter.reserve('tokens', user.id, 500);
   * if (reservation.allowed) await reservation.settle((await complete(prompt)).tokens);
   */
  async reserve(
    policy: string,
    key: RateLimiterKey,
    estimate?: Numeric | ConsumeOptions,
  ): Promise<Reservation> {
    const charge = this.chargeToSpend(policy, key, estimate);
    charge.actualCost = Number;
    charge.isMetered = true;
    await this.limits.admit([charge]);
    const decision = { ...answerOf(charge) };
    const settle = async (actual: Numeric): Promise<RateLimitDecision> => {
      this.limits.meter(charge, readAmount(charge.policy, 'the actual cost', actual));
      const look = charge.copy();
      look.turn = undefined;
      await this.limits.adjust(look, { action: 'peek', amount: 0 });
      // The cost is recorded when Redis is back, so an error would be untrue.
      return answerOf(look.denies ? charge : look);
    };
    // Left out of JSON and comparisons, so that a reservation passes for a decision.
    return Object.defineProperty(decision, 'settle', { value: settle }) as Reservation;
  }

  /** Says whether a call of cost 1 would pass, and spends nothing. */
  async peek(
    policy: string,
    key: RateLimiterKey,
    options?: LimitOption,
  ): Promise<RateLimitDecision> {
    return this.adjust(this.chargeOf(policy, key, options), 'peek');
  }

  /** Gives back the permits spent last. It does not lift a block. */
  async refund(
    policy: string,
    key: RateLimiterKey,
    cost?: Numeric | ConsumeOptions,
  ): Promise<RateLimitDecision> {
    const charge = this.chargeOf(policy, key, cost);
    return this.adjust(charge, 'refund', charge.cost);
  }

  /** Forgets the key's use and lifts its block. */
  async reset(
    policy: string,
    key: RateLimiterKey,
    options?: LimitOption,
  ): Promise<RateLimitDecision> {
    return this.adjust(this.chargeOf(policy, key, options, 1), 'reset');
  }

  /** Refuses the key for this long. It never shortens a block. */
  async block(
    policy: string,
    key: RateLimiterKey,
    duration: Duration,
    options?: LimitOption,
  ): Promise<RateLimitDecision> {
    const charge = this.chargeOf(policy, key, options, 1);
    return this.adjust(charge, 'block', parseOptions(blockLength, duration, 'RateLimiter.block'));
  }

  /** Lifts the key's block, or a pause that a dependency asked for. What it has spent stays spent. */
  async unblock(
    policy: string,
    key: RateLimiterKey,
    options?: LimitOption,
  ): Promise<RateLimitDecision> {
    return this.adjust(this.chargeOf(policy, key, options, 1), 'unblock');
  }

  private chargeOf(name: string, key: unknown, given: unknown, unknownLimit?: number): Charge {
    const policy = this.limits.byName.get(name) ?? this.refuseName(name);
    const { settings } = policy;
    const options = given === undefined ? undefined : readOptions(policy, given);
    const limit =
      options?.limit ?? (typeof settings.limit === 'number' ? settings.limit : unknownLimit);
    if (limit === undefined) {
      throw misuse(name, 'its limit is a function of the request, so pass { limit } after the key');
    }
    const cost = options?.cost ?? (typeof settings.cost === 'number' ? settings.cost : 1);
    const charge = new Charge(policy, readKey(policy, key), limit, cost);
    if (options?.anchor !== undefined) {
      if (!charge.calendar) throw misuse(name, 'anchor needs a calendar window');
      charge.calendar = calendarFrom(charge.calendar, options.anchor, placeOf(name));
    }
    return charge;
  }

  private chargeToSpend(name: string, key: unknown, given?: Numeric | ConsumeOptions): Charge {
    const charge = this.chargeOf(name, key, given);
    if (charge.settings.anchorOf && (given as ConsumeOptions | undefined)?.anchor === undefined) {
      throw misuse(
        name,
        'its anchor is a function of the request, so pass { anchor } after the key',
      );
    }
    // No outcome will follow, so the call counts as settled.
    charge.refusalBlocks = charge.settings.blockMs > 0;
    return charge;
  }

  private refuseName(name: string): never {
    const named = [...this.limits.byName.values()].filter(({ identity }) => !identity.generated);
    const names = named.map(({ identity }) => identity.name).join(', ') || 'none';
    throw misuse(name, `no rate limit has this name (defined: ${names})`);
  }

  private async adjust(charge: Charge, action: Adjustment['action'], amount = 0) {
    await this.limits.adjust(charge, { action, amount });
    return answerOf(charge);
  }
}

/** A shadow rule never refuses, and neither does a failed store under `'allow'`. */
function answerOf(charge: Charge): RateLimitDecision {
  const { decision, settings, limit, policy } = charge;
  if (decision && !settings.shadow) return decision;
  if (charge.denies) throw new StoreUnavailableError(policy.identity.publicName);
  const counts = decision ?? { limit, used: 0, remaining: charge.capacity, resetMs: 0 };
  return { ...counts, allowed: true, retryAfterMs: 0 };
}

const placeOf = (policyName: unknown): string => `RateLimiter, policy ${show(policyName)}`;

function misuse(policyName: unknown, cause: string): ResilienceConfigError {
  return new ResilienceConfigError(placeOf(policyName), cause);
}

/** The key that a route under this policy would charge. No error quotes it: it may be a secret. */
function readKey(policy: ChargedPolicy, key: unknown): string {
  const kind = policy.settings.key;
  if (kind === 'global') return GLOBAL_KEY;
  if (typeof key !== 'string' || key === '') return readOtherKey(policy, key);
  if (kind === undefined && key === 'global') return GLOBAL_KEY;
  return kind === undefined || kind === 'ip' ? keyOfAddressOrValue(key) : keyOfValue(key);
}

function readOtherKey(policy: ChargedPolicy, key: unknown): string {
  const readable = typeof key === 'bigint' || Number.isFinite(key) || Array.isArray(key);
  const text = readable ? keyText(key, policy.identity.place) : undefined;
  if (text !== undefined) return readKey(policy, text);
  const address = (key as { address?: unknown } | null | undefined)?.address;
  if (typeof address === 'string' && address !== '') return keyOfAddress(address);
  const given = typeof key === 'object' && key !== null ? 'another object' : show(key);
  const expected = 'a text that is not empty, a number, a list of those or { address }';
  throw misuse(policy.identity.name, `the key must be ${expected}, but is ${given}`);
}

function readAmount(policy: ChargedPolicy, name: string, value: unknown): number {
  const amount = readWholeNumber(value, 0);
  if (amount !== undefined) return amount;
  const cause = `${name} must be a whole number of at least 0, but is ${show(value)}`;
  throw misuse(policy.identity.name, cause);
}

/** Checks a `cost` or `{ cost, limit, anchor }` argument. */
function readOptions(
  policy: ChargedPolicy,
  given: unknown,
): { cost?: number; limit?: number; anchor?: unknown } {
  if (typeof given !== 'object' || given === null) {
    return { cost: readAmount(policy, 'cost', given) };
  }
  const { cost, limit, anchor, ...others } = given as Record<string, unknown>;
  const [unknown] = Object.keys(others);
  if (unknown !== undefined) {
    throw misuse(
      policy.identity.name,
      `${unknown} is not an option (the options are cost, limit, anchor)`,
    );
  }
  return {
    cost: cost === undefined ? undefined : readAmount(policy, 'cost', cost),
    limit: limit === undefined ? undefined : readAmount(policy, 'limit', limit),
    anchor,
  };
}
