import type { Charge } from '../charge.js';
import { Rule } from './rule.js';
import type { Subject } from './subject.js';

/** A rule written for callers that guards have seen, applied to one that they have not. */
class StrangerRule extends Rule {
  constructor({ policy, cost }: Rule) {
    const { key } = policy.settings;
    // A stranger may not spend a tenant's quota by naming it.
    super(policy, cost, false, typeof key === 'function' ? 'ip' : key);
  }

  /** Function options may count on a user or a body. Their absence must not turn a 404 into a 500. */
  override async chargeFor(subject: Subject): Promise<Charge | undefined> {
    try {
      return await super.chargeFor(subject);
    } catch {
      return undefined;
    }
  }
}

/** The rules for a path with no handler, where no overall budget is spent unless it is early. */
export function rulesForStrangers(rules: readonly Rule[]): Rule[] {
  return rules
    .filter(({ early, policy }) => early || policy.settings.key !== 'global')
    .map((rule) => (rule.early ? rule : new StrangerRule(rule)));
}
