import { RESTART_AS_STREAM, type Call, type Invoke } from '../../common/call.js';
import { rejectSoon } from '../../common/errors.js';
import { andThen } from '../../common/maybe-promise.js';
import { Ledger, type Limiting } from './ledger.js';
import { toError } from './refusal.js';
import type { Rule } from './rule.js';

/** The rate-limit stage of a provider's method. */
export function limitCalls(limiting: Limiting, rules: readonly Rule[], next: Invoke): Invoke {
  const run = (call: Call, ledger: Ledger): Promise<unknown> =>
    next(call).then(
      (result) => {
        ledger.settle('success');
        return result;
      },
      (error: unknown) => {
        // A caller that gave up keeps its charge, or hanging up would be a free try.
        if (!call.cancellation?.cancelled || error === RESTART_AS_STREAM) ledger.settleError(error);
        throw error;
      },
    );

  return (call) => {
    const ledger = new Ledger(limiting, {
      args: () => call.args,
      cancellation: () => call.cancellation,
    });
    try {
      return Promise.resolve(
        andThen(ledger.decide(rules), (refusal) =>
          refusal ? rejectSoon(toError(refusal)) : run(call, ledger),
        ),
      );
    } catch (error) {
      return Promise.reject(error);
    }
  };
}
