import type { CallHandler } from '@nestjs/common';
import { finalize, Observable, tap, type Subscription } from 'rxjs';
import { Call } from '../../core/calls/call.js';
import { CallContext } from '../../core/calls/context.js';
import { advisoryBudget, CALLERS_DEADLINE, DEADLINE, Deadline } from '../../core/calls/deadline.js';
import { SpentRetries } from '../../core/calls/spent-retries.js';
import { isStream } from '../../core/calls/streams.js';
import type { Environment } from '../../core/environment.js';
import { isRefusal } from '../../core/errors.js';
import { release } from '../../core/failures/release.js';
import type { Run } from '../../core/learnt-limit.js';
import type { RouteAdmission } from '../../policies/admission/route-admission.js';
import type { HandlerPlan, HandlerState } from './handler-plan.js';

/** Runs a handler inside the call of its request, from which every call in it inherits. */
export function callHandler(
  plan: HandlerPlan,
  state: HandlerState,
  next: CallHandler,
  environment: Environment,
): Observable<unknown> {
  const caller = state.caller();
  const call = new Call(state, []);
  call.background = state.background;
  call.request = state;
  call.priority = caller?.priority;
  const admission = caller?.isAdmitted ? undefined : plan.admission;
  const isAdmitted = !!(caller?.isAdmitted || admission);
  call.progress = { answered: caller?.answered ?? 0, pausedMs: 0, isAdmitted };
  const retries = caller && new SpentRetries(call);

  let hasEmitted = false;
  if (!plan.answersAccepted) {
    state.hangUp().onCancel((reason) => {
      // A write that has begun goes on to its end, unless it has turned out to stream its answer.
      const isStreaming = !plan.isRoute && hasEmitted;
      if (!state.isWrite || !call.hasRun || isStreaming) call.cancel(reason);
    });
  }

  // An event's sender does not wait for it.
  const callerMs = state.background ? Infinity : (caller?.leftMs ?? Infinity);
  if (caller?.isAdvisory) call.deadline = advisoryBudget(callerMs, environment.clock);
  const budgetMs = Math.min(plan.deadlineMs, caller?.isAdvisory ? Infinity : callerMs);
  const name = budgetMs < plan.deadlineMs ? CALLERS_DEADLINE : DEADLINE;
  const handle = (inner: Call) => handleIn(inner, plan, state, next);
  const answer =
    budgetMs === Infinity
      ? handle(call)
      : within(new Deadline(call, environment, budgetMs, name), state, handle, admission);

  const answered = environment.work.begin();
  return answer.pipe(
    tap({
      next: () => {
        hasEmitted = true;
        answered();
      },
      finalize: answered,
      error: (error) => {
        if (isRefusal(error) && !call.hasRun && !plan.isDurable) state.turnedAway?.();
        else if (retries?.areSpent) state.markAnswer?.('spent');
      },
    }),
  );
}

function handleIn(
  call: Call,
  plan: HandlerPlan,
  state: HandlerState,
  next: CallHandler,
): Observable<unknown> {
  const context = new CallContext(call, plan.handler);
  const handling = context.run(() => next.handle());
  // No pipeline does this for a handler that has no policy of its own.
  if (!plan.isWrapped) call.markRun();
  let result: unknown;
  return handling.pipe(
    tap((value: unknown) => (result = value)),
    finalize(() => {
      const own = plan.isWrapped ? undefined : state.streaming(result);
      // A generator begins only when Nest reads it, which is after the interceptors.
      const streaming = own ?? (isStream(result) ? state.over?.() : undefined);
      if (streaming) void streaming.finally(context.end);
      else context.end();
    }),
  );
}

/** Past the deadline the handler is still followed, since its context lasts as long as it does. */
function within(
  deadline: Deadline,
  state: HandlerState,
  handle: (call: Call) => Observable<unknown>,
  admission: RouteAdmission | undefined,
) {
  return new Observable((subscriber) => {
    let handling: Subscription | undefined;
    let isLate = false;
    /** A request has its place until its first value, its failure or its deadline. */
    let place: Run | undefined;
    let progress: Call['progress'];
    const leave = (hasSucceeded?: boolean): void => {
      const outcome = deadline.name === DEADLINE ? hasSucceeded : undefined;
      if (place) admission?.leave(place, outcome, progress?.pausedMs);
      place = undefined;
    };
    const follow = async (call: Call): Promise<void> => {
      progress = call.progress;
      const entered = admission?.enter(call);
      place = entered instanceof Promise ? await entered : entered;
      if (subscriber.closed) return;
      await new Promise<void>((resolve, reject) => {
        const next = (value: unknown): void => {
          leave(true);
          call.gave(value);
          subscriber.next(value);
          if (isLate) release(value);
          if (isLate && call.isCancelled) handling?.unsubscribe();
        };
        handling = handle(call).subscribe({ next, error: reject });
        handling.add(resolve);
      });
    };
    const fail = (error: unknown): void => {
      isLate = true;
      // A handler that streams through `@Res()` gives no value, though it has answered in time.
      leave(state.hasResponded ? undefined : false);
      subscriber.error(error);
    };
    void deadline.run(follow).then(subscriber.complete.bind(subscriber), fail).finally(leave);
    return () => {
      if (!isLate) handling?.unsubscribe();
    };
  });
}
