import {
  Inject,
  Injectable,
  Optional,
  type CallHandler,
  type ExecutionContext,
  type NestInterceptor,
} from '@nestjs/common';
import { catchError, finalize, tap, throwError, type Observable } from 'rxjs';
import { Call } from '../../core/calls/call.js';
import { CallContext } from '../../core/calls/context.js';
import { onAbort } from '../../core/calls/signals.js';
import { isRefusal } from '../../core/errors.js';
import type { HandlerLimits } from './handler-limits.js';
import type { HandlerPlan, HandlerState } from './handler-plan.js';
import { before } from '../internals/handlers.js';
import { unlessMocked } from '../unless-mocked.js';
import { HANDLER_LIMITS } from './rate-limit.guard.js';

/** Ties a handler's call to its request or message, and tells that how the call ended. */
@Injectable()
export class HandlerInterceptor implements NestInterceptor {
  /** Optional: a handler keeps this interceptor in a later application without the module. */
  private readonly limits: HandlerLimits | undefined;

  constructor(@Optional() @Inject(HANDLER_LIMITS) limits?: HandlerLimits) {
    this.limits = unlessMocked(HANDLER_LIMITS, limits);
  }

  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const plan = this.limits?.planOf(context);
    if (!this.limits || !plan) return next.handle();
    const state = this.limits.stateOf(context, plan);
    const needsContext = plan.needsContext || (plan.origin && this.limits.protectsProviders);
    state.began?.();
    let output: { last: unknown } | undefined;
    const handle = () => (needsContext ? handleInContext(plan, state, next) : next.handle());
    const meetsPolicy = plan.needsContext || this.limits.protectsProviders;
    return (meetsPolicy && state.attend ? state.attend(handle) : handle()).pipe(
      tap({
        next: (last) => (output = { last }),
        complete: () => {
          if (isAsyncIterator(output?.last)) follow(output.last, state);
          else state.succeeded(output?.last);
        },
      }),
      catchError((error: unknown) => {
        const thrown = state.failed(error, output !== undefined);
        return throwError(() => thrown);
      }),
    );
  }
}

function handleInContext(
  plan: HandlerPlan,
  state: HandlerState,
  next: CallHandler,
): Observable<unknown> {
  const call = new Call(state, []);
  call.origin = plan.origin;
  call.request = state;
  let hasEmitted = false;
  if (!plan.answersAccepted) {
    onAbort(state.signal(), (reason) => {
      // A write that has begun goes on to its end, unless it has turned out to stream its answer.
      const isStreaming = plan.isRoute ? state.hasResponded : hasEmitted;
      if (!plan.isWrite || !call.hasRun || isStreaming) call.controller.abort(reason);
    });
  }
  const context = new CallContext(call, plan.handler);
  return context
    .run(() => next.handle())
    .pipe(
      tap({
        next: () => (hasEmitted = true),
        error: (error) => {
          if (isRefusal(error) && !call.hasRun && !plan.isDurable) state.turnedAway?.();
        },
      }),
      finalize(context.end),
    );
}

function isAsyncIterator(value: unknown): value is AsyncIterator<unknown> {
  return Symbol.asyncIterator in Object(value) && 'next' in (value as object);
}

/** Nest reads an iterator after the interceptors, so the call ends only then. It stays the same object. */
function follow(iterator: AsyncIterator<unknown>, state: HandlerState): void {
  const next = iterator.next.bind(iterator);
  let output: { last: unknown } | undefined;
  let isOver = false;
  if (iterator.return) before(iterator, 'return', () => (isOver = true));
  iterator.next = async (...args) => {
    try {
      const step = await next(...args);
      if (!step.done) output = { last: step.value };
      else if (!isOver) state.succeeded(output?.last);
      isOver ||= step.done === true;
      return step;
    } catch (error) {
      isOver = true;
      throw state.failed(error, output !== undefined);
    }
  };
}
