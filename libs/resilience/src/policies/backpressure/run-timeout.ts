import type { Call, Invoke } from '../../core/calls/call.js';
import { DeadlineList } from '../../core/deadline-list.js';
import type { Environment } from '../../core/environment.js';
import { CallTimeoutError } from '../../core/errors.js';
import type { PolicyIdentity } from '../../core/policy.js';

/** Answers a run that takes too long with a timeout, cancels it, and reports it as abandoned. */
export function withRunTimeout(
  next: Invoke,
  currentTimeoutMs: () => number | undefined,
  identity: PolicyIdentity,
  { clock, events }: Environment,
): Invoke {
  const runUnder = (deadlines: DeadlineList<() => void>, call: Call): Promise<unknown> =>
    new Promise((resolve, reject) => {
      const run = call.fork();
      const deadline = deadlines.add(() => {
        const error = new CallTimeoutError(identity.publicName);
        call.abandon(work);
        reject(error);
        run.cancellation.cancel(error);
        events.refused(identity.name, 'timeout');
      });
      const work = next(run);
      work.then(
        (value) => {
          deadlines.remove(deadline);
          resolve(value);
        },
        (error: unknown) => {
          deadlines.remove(deadline);
          reject(error);
        },
      );
    });

  // Runs that began under an earlier timeout stay in its list.
  let latest: { timeoutMs: number; deadlines: DeadlineList<() => void> } | undefined;
  return (call) => {
    const timeoutMs = currentTimeoutMs();
    if (timeoutMs === undefined) return next(call);
    if (latest?.timeoutMs !== timeoutMs) {
      const deadlines = new DeadlineList<() => void>(clock, timeoutMs, (giveUp) => {
        giveUp();
      });
      latest = { timeoutMs, deadlines };
    }
    return runUnder(latest.deadlines, call);
  };
}
