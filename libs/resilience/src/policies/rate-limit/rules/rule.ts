import * as v from 'valibot';
import type { Background } from '../../../core/calls/background.js';
import type { Cancellation } from '../../../core/cancellation.js';
import type { PriorityLevel } from '../../../core/priority.js';
import type { CallTrace } from '../../../core/tracer.js';
import { ResilienceConfigError } from '../../../core/config-error.js';
import { isThenable, valueOf, type MaybePromise } from '../../../core/maybe-promise.js';
import { callback, parseOptions } from '../../../core/option-schemas.js';
import type { RawOptions } from '../../../core/policy.js';
import { Charge, type ChargedPolicy } from '../charge.js';
import { GLOBAL_KEY, keyOfAddress, keyOfValue } from '../keys/client-key.js';
import type { RateLimitPolicy } from '../rate-limit-policy.js';
import {
  calendarFrom,
  costSchema,
  METERS_NOTHING,
  permitsFrom,
  type KeySetting,
  type OptionFunction,
} from '../rate-limit.settings.js';
import { keyText } from '../../../core/key-text.js';

/** The caller that a rule is applied to: a request, a message or a method call. */
export interface Subject {
  /** Set when nobody could be told of a refusal, so the call waits under any rule. */
  readonly background?: Background | undefined;
  /** Set when the call goes straight to a dependency that enforces the limit too. */
  readonly isPaced?: boolean;
  /** Its place in a line. Default: `'normal'`. */
  readonly priority?: PriorityLevel | undefined;
  /** No wait may be longer. */
  readonly timeLeftMs?: number;
  /** What function options are called with. */
  args(): readonly unknown[];
  address?(): string | undefined;
  user?(): unknown;
  header?(name: string): unknown;
  /** Fires when the caller gives up. */
  hangUp?(): Cancellation;
  trace?(): CallTrace | undefined;
}

/** Rules by address are one stage, and all the others a second. */
export function isByAddress({ settings: { key } }: ChargedPolicy): boolean {
  return key === undefined || key === 'ip';
}

/** The id by which a rule keyed by `'user'` knows a user. */
export function idOf(user: unknown, place = 'request.user'): string | undefined {
  const { sub, id } = (user ?? {}) as { sub?: unknown; id?: unknown };
  return keyText(sub ?? id, place);
}

const useSchema = v.object({
  cost: v.optional(costSchema),
  actualCost: v.optional(callback<OptionFunction>()),
});

/** A policy at one place of use. It works out what a call is to be charged. */
export class Rule {
  /** Set once a call at this place has reported its cost, which shows `cost` to be an estimate. */
  hasReported = false;

  constructor(
    readonly policy: RateLimitPolicy,
    private readonly ownCost: number | OptionFunction | undefined,
    readonly actualCost: OptionFunction | undefined,
    /** Whether it is decided before the body is read. */
    readonly early: boolean,
    private readonly key: KeySetting | undefined = policy.settings.key,
  ) {}

  static at(place: string, policy: RateLimitPolicy, options: RawOptions): Rule {
    const { settings } = policy;
    const use = parseOptions(useSchema, options, place);
    if (use.actualCost && settings.count === 'failures') {
      throw new ResilienceConfigError(place, METERS_NOTHING);
    }
    const actualCost = use.actualCost ?? settings.actualCost;
    const asDefined = new Rule(policy, policy.definedCost, actualCost, settings.early);
    if (use.cost === undefined) return asDefined;
    // A cost function may read the body, unless the policy already runs functions without one.
    const needsBody = typeof use.cost === 'function' && !asDefined.hasFunction;
    return new Rule(policy, use.cost, actualCost, settings.early && !needsBody);
  }

  get cost(): number | OptionFunction {
    return this.policy.liveCost ?? this.ownCost ?? 1;
  }

  /** Whether `reportCost` can reach it. That takes an async context, which other rules do without. */
  get takesReports(): boolean {
    return (this.ownCost ?? this.actualCost) !== undefined && !this.policy.identity.generated;
  }

  get hasFunction(): boolean {
    const { limit, skip, anchorOf } = this.policy.settings;
    return [limit, this.cost, this.key, skip, anchorOf].some(
      (option) => typeof option === 'function',
    );
  }

  /** For a caller whom no guard has seen, and so may not spend a tenant's quota by naming it. */
  forUnmatchedRoute(): Rule {
    const { policy, ownCost, key } = this;
    const ownKey = typeof key === 'function' ? 'ip' : key;
    return new UnmatchedRouteRule(policy, ownCost, undefined, false, ownKey);
  }

  /** Gives `undefined` when the call is exempt. It rejects, and never throws. */
  chargeFor(subject: Subject): MaybePromise<Charge | undefined> {
    try {
      const { skip } = this.policy.settings;
      const skips = skip?.(...subject.args());
      if (isThenable(skips)) return this.evaluateUnless(skips, subject);
      return skips ? undefined : this.evaluate(subject);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  private async evaluateUnless(skips: PromiseLike<unknown>, subject: Subject) {
    return (await skips) ? undefined : await this.evaluate(subject);
  }

  private evaluate(subject: Subject): MaybePromise<Charge | undefined> {
    const { limit, anchorOf } = this.policy.settings;
    const values = [limit, this.cost, this.key, anchorOf].map((option) =>
      typeof option === 'function' ? valueOf(option, subject.args()) : option,
    );
    return values.some(isThenable)
      ? Promise.all(values).then((given) => this.toCharge(given, subject))
      : this.toCharge(values, subject);
  }

  private toCharge([limit, cost, key, anchor]: unknown[], subject: Subject) {
    if (limit === Infinity) return undefined;
    const { policy } = this;
    const { place } = policy.identity;
    const charge = new Charge(
      policy,
      this.keyOf(subject, key),
      permitsFrom('limit', limit, place),
      permitsFrom('cost', cost, place),
    );
    charge.calendar &&= calendarFrom(charge.calendar, anchor, place);
    charge.actualCost = this.actualCost;
    charge.isMetered = this.actualCost !== undefined || this.hasReported;
    return charge;
  }

  private keyOf(subject: Subject, functionResult?: unknown): string {
    const { key } = this;
    if (key === 'global') return GLOBAL_KEY;
    if (key !== undefined && key !== 'ip') {
      const { place } = this.policy.identity;
      const value = typeof key === 'object' ? subject.header?.(key.header) : functionResult;
      const text = key === 'user' ? idOf(subject.user?.(), place) : keyText(value, place);
      if (text !== undefined) return keyOfValue(text);
    }
    const address = subject.address?.();
    return address === undefined ? GLOBAL_KEY : keyOfAddress(address);
  }
}

/** Function options may count on a user or a body. Their absence must not turn a 404 into a 500. */
class UnmatchedRouteRule extends Rule {
  override chargeFor(subject: Subject): MaybePromise<Charge | undefined> {
    const charge = super.chargeFor(subject);
    return charge instanceof Promise ? charge.catch(() => undefined) : charge;
  }
}
