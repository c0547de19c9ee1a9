import { type Call, type Invoke } from '../../../core/calls/call.js';
import { WITHDRAWN, type Cancellation } from '../../../core/calls/cancellation.js';
import { rejectSoon } from '../../../core/errors.js';
import type { RateLimits } from '../rate-limits.js';
import { Ledger } from './ledger.js';
import { toError, type Refusal } from './refusal.js';
import type { Rule } from './rule.js';
import type { Subject } from './subject.js';

/** A call of a provider's method has no address or user, only its arguments. */
class MethodCall implements Subject {
  constructor(private readonly call: Call) {}

  args(): readonly unknown[] {
    return this.call.args;
  }

  cancellation(): Cancellation | undefined {
    return this.call.cancellation;
  }
}

function settleAfter(work: Promise<unknown>, call: Call, ledger: Ledger): Promise<unknown> {
  return work.then(
    (result) => {
      ledger.settle('success');
      return result;
    },
    (error: unknown) => {
      // A caller that gave up keeps its charge, or hanging up would be a free try.
      if (!call.cancellation.cancelled || error === WITHDRAWN) ledger.settleError(error);
      throw error;
    },
  );
}

/** The rate-limit stage of a provider's method. */
export function limitCalls(rateLimits: RateLimits, rules: readonly Rule[], next: Invoke): Invoke {
  const proceed = (refusal: Refusal | undefined, call: Call, ledger: Ledger): Promise<unknown> => {
    if (refusal) return rejectSoon(toError(refusal));
    return settleAfter(next(call), call, ledger);
  };
  const proceedLater = (decision: Promise<Refusal | undefined>, call: Call, ledger: Ledger) =>
    decision.then((refusal) => proceed(refusal, call, ledger));

  return (call) => {
    const ledger = new Ledger(rateLimits, new MethodCall(call));
    try {
      const decision = ledger.decide(rules);
      return decision instanceof Promise
        ? proceedLater(decision, call, ledger)
        : proceed(decision, call, ledger);
    } catch (error) {
      return Promise.reject(error);
    }
  };
}
