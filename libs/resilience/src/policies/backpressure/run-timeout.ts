import type { Call, Invoke } from '../../core/calls/call.js';
import { promised, type Completion } from '../../core/calls/completion.js';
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
  const runUnder = (deadlines: DeadlineList<() => void>, call: Call, done: Completion): void => {
    const run = call.fork();
    const deadline = deadlines.add(() => {
      const error = new CallTimeoutError(identity.publicName);
      call.abandon(work);
      run.cancellation.cancel(error);
      events.refused(identity.name, 'timeout');
      done.reject(error);
    });
    const work = promised(next, run);
    work.then(
      (value) => {
        if (deadlines.remove(deadline)) done.resolve(value);
      },
      (error: unknown) => {
        if (deadlines.remove(deadline)) done.reject(error);
      },
    );
  };

  // Runs that began under an earlier timeout stay in its list.
  let latest: { timeoutMs: number; deadlines: DeadlineList<() => void> } | undefined;
  return (call, done) => {
    const timeoutMs = currentTimeoutMs();
    if (timeoutMs === undefined) {
      next(call, done);
      return;
    }
    if (latest?.timeoutMs !== timeoutMs) {
      const deadlines = new DeadlineList<() => void>(clock, timeoutMs, (giveUp) => {
        giveUp();
      });
      latest = { timeoutMs, deadlines };
    }
    runUnder(latest.deadlines, call, done);
  };
}
