import { ResilienceConfigError } from '../../../core/config-error.js';
import { isThenable, mapRest, type MaybePromise } from '../../../core/maybe-promise.js';
import { parseOptions, readWholeNumber, show } from '../../../core/option-schemas.js';
import type { RawOptions } from '../../../core/policy.js';
import { Charge } from '../charge.js';
import type { RateLimitPolicy } from '../rate-limit-policy.js';
import { costSchema, type KeySetting, type OptionFunction } from '../rate-limit.settings.js';
import { keyText } from './key-text.js';
import type { Subject } from './subject.js';

/** Rules by address are one stage, and all the others a second. */
export function isByAddress({ settings: { key } }: RateLimitPolicy): boolean {
  return key === undefined || key === 'ip';
}

type Option = number | KeySetting | undefined;

const valueOf = (option: Option, subject: Subject): unknown =>
  typeof option === 'function' ? option(...subject.args()) : option;

/** A policy at one place of use. It works out what a call is to be charged. */
export class Rule {
  readonly hasFunction: boolean;
  private readonly limit: number | OptionFunction;
  private readonly skip: OptionFunction | undefined;

  constructor(
    readonly policy: RateLimitPolicy,
    readonly cost: number | OptionFunction,
    /** Whether it is decided before the body is read. */
    readonly early: boolean,
    private readonly key: KeySetting | undefined = policy.settings.key,
  ) {
    const { limit, skip } = policy.settings;
    this.limit = limit;
    this.skip = skip;
    this.hasFunction = [limit, cost, key, skip].some((option) => typeof option === 'function');
  }

  static at(place: string, policy: RateLimitPolicy, use: RawOptions): Rule {
    const { cost, early } = policy.settings;
    const asDefined = new Rule(policy, cost, early);
    if (use.cost === undefined) return asDefined;
    const ownCost = parseOptions(costSchema, use.cost, `${place} cost`);
    // A cost function may read the body, unless the policy already runs functions without one.
    const needsBody = typeof ownCost === 'function' && !asDefined.hasFunction;
    return new Rule(policy, ownCost, early && !needsBody);
  }

  /** Gives `undefined` when the call is exempt. */
  chargeFor(subject: Subject): MaybePromise<Charge | undefined> {
    const skips = valueOf(this.skip, subject);
    if (isThenable(skips)) return this.evaluateUnless(skips, subject);
    return skips ? undefined : this.evaluate(subject);
  }

  private async evaluateUnless(skips: PromiseLike<unknown>, subject: Subject) {
    return (await skips) ? undefined : await this.evaluate(subject);
  }

  /** The options are read one by one, since a list of their values costs more than they do. */
  private evaluate(subject: Subject): MaybePromise<Charge | undefined> {
    const limit = valueOf(this.limit, subject);
    if (isThenable(limit)) return this.evaluateRest([limit], subject);
    const cost = valueOf(this.cost, subject);
    if (isThenable(cost)) return this.evaluateRest([limit, cost], subject);
    const key = valueOf(this.key, subject);
    if (isThenable(key)) return this.evaluateRest([limit, cost, key], subject);
    return this.toCharge(limit, cost, key, subject);
  }

  private async evaluateRest(begun: unknown[], subject: Subject) {
    const options = [this.limit, this.cost, this.key];
    const [limit, cost, key] = await mapRest(begun, options, valueOf, subject);
    return this.toCharge(limit, cost, key, subject);
  }

  private toCharge(limit: unknown, cost: unknown, key: unknown, subject: Subject) {
    if (limit === Infinity) return undefined;
    return new Charge(
      this.policy,
      this.keyOf(subject, key),
      typeof this.limit === 'number' ? this.limit : this.amount('limit', limit),
      typeof this.cost === 'number' ? this.cost : this.amount('cost', cost),
    );
  }

  private keyOf(subject: Subject, functionResult?: unknown): string {
    const { key, policy } = this;
    if (key === 'global') return policy.globalKey;
    if (key !== undefined && key !== 'ip') {
      let value = functionResult;
      if (key === 'user') value = idOf(subject.user?.());
      else if (typeof key === 'object') value = subject.header?.(key.header);
      const text = keyText(value, policy.identity.place);
      if (text !== undefined) return policy.keyOfValue(text);
    }
    const address = subject.address?.();
    return address === undefined ? policy.globalKey : policy.keyOfAddress(address);
  }

  private amount(option: string, value: unknown): number {
    const amount = readWholeNumber(value, 0);
    if (amount !== undefined) return amount;
    throw new ResilienceConfigError(
      this.policy.identity.place,
      `${option} must give a whole number of at least 0, but gave ${show(value)}`,
    );
  }
}

function idOf(user: unknown): unknown {
  const { sub, id } = (user ?? {}) as { sub?: unknown; id?: unknown };
  return sub ?? id;
}
