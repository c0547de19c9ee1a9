import {
  Inject,
  Injectable,
  Optional,
  type CallHandler,
  type ExecutionContext,
  type NestInterceptor,
} from '@nestjs/common';
import { catchError, tap, throwError, type Observable } from 'rxjs';
import { runInContext } from '../../core/calls/call.js';
import type { HandlerLimits } from './handler-limits.js';
import type { HandlerPlan } from './handler-plan.js';
import type { HandlerState } from './handler-state.js';
import { HANDLER_LIMITS } from './rate-limit.guard.js';

/** Ties a handler's call to its request or message, and tells that how the call ended. */
@Injectable()
export class HandlerInterceptor implements NestInterceptor {
  /** Optional: a handler keeps this interceptor in a later application without the module. */
  constructor(@Optional() @Inject(HANDLER_LIMITS) private readonly limits?: HandlerLimits) {}

  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const plan = this.limits?.planOf(context);
    if (!this.limits || !plan) return next.handle();
    const state = this.limits.stateOf(context, plan);
    let last: unknown;
    const needsContext = plan.needsContext || (plan.origin && this.limits.protectsProviders);
    return (needsContext ? handleInContext(plan, state, next) : next.handle()).pipe(
      tap({
        next: (value) => (last = value),
        complete: () => {
          state.succeeded(last);
        },
      }),
      catchError((error: unknown) => {
        const thrown = state.failed(error);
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
  const cancellation = plan.answersAccepted ? undefined : state.cancellation();
  const context = { entry: plan.handler, origin: plan.origin, request: state, cancellation };
  return runInContext(context, () => next.handle());
}
