import { parseOptions, readWholeNumber, show } from '../../common/option-schemas.js';
import { ResilienceConfigError } from '../../common/config-error.js';
import { andThen, mapSettled, type MaybePromise } from '../../common/maybe-promise.js';
import type { RawOptions } from '../../common/policy.js';
import { Charge } from '../charge.js';
import type { RateLimitPolicy } from '../rate-limit-policy.js';
import { costSchema, type KeySetting, type OptionFunction } from '../rate-limit.settings.js';
import { keyText } from './key-text.js';
import type { Subject } from './subject.js';

/** A policy at one place of use. It works out what a call is to be charged. */
export class Rule {
  readonly byAddress: boolean;
  private readonly hasFunction: boolean;

  constructor(
    readonly policy: RateLimitPolicy,
    readonly cost: number | OptionFunction,
    /** Whether it is decided before the body is read. */
    readonly early: boolean,
    private readonly key: KeySetting | undefined = policy.settings.key,
  ) {
    const { limit, skip } = policy.settings;
    this.byAddress = key === undefined || key === 'ip';
    this.hasFunction = [limit, skip, cost, key].some((option) => typeof option === 'function');
  }

  static at(place: string, policy: RateLimitPolicy, use: RawOptions): Rule {
    const { cost, early } = policy.settings;
    if (use.cost === undefined) return new Rule(policy, cost, early);
    const ownCost = parseOptions(costSchema, use.cost, `${place} cost`);
    // A cost function may read the body, unless the policy already runs functions without one.
    const runsFunctionsEarly = new Rule(policy, cost, early).hasFunction && early;
    return new Rule(policy, ownCost, typeof ownCost === 'function' ? runsFunctionsEarly : early);
  }

  /** Gives `undefined` when the call is exempt. */
  chargeFor(subject: Subject): MaybePromise<Charge | undefined> {
    const { limit, skip } = this.policy.settings;
    if (!this.hasFunction) {
      return new Charge(this.policy, this.keyOf(subject), limit as number, this.cost as number);
    }
    return andThen(skip?.(...subject.args()), (skips) =>
      skips ? undefined : this.evaluate(subject),
    );
  }

  private evaluate(subject: Subject): MaybePromise<Charge | undefined> {
    const args = subject.args();
    const values = mapSettled([this.policy.settings.limit, this.cost, this.key], (option) =>
      typeof option === 'function' ? option(...args) : option,
    );
    const toCharge = ([limit, cost, key]: unknown[]): Charge | undefined =>
      limit === Infinity
        ? undefined
        : new Charge(
            this.policy,
            this.keyOf(subject, key),
            this.amount('limit', limit),
            this.amount('cost', cost),
          );
    return andThen(values, toCharge);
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
