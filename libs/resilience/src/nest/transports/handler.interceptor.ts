import {
  Inject,
  Injectable,
  Optional,
  type CallHandler,
  type ExecutionContext,
  type NestInterceptor,
} from '@nestjs/common';
import { catchError, tap, throwError, type Observable } from 'rxjs';
import { callHandler } from './handler-call.js';
import type { HandlerLimits } from './handler-limits.js';
import type { HandlerState } from './handler-plan.js';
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
    const { environment } = this.limits.services;
    // Providers must know of an event, and of the deadline that a gRPC call brings by itself.
    const hasNews = (): boolean => !!plan.origin || (!plan.isRoute && !!state.caller());
    const needsContext = plan.needsContext || (this.limits.protectsProviders && hasNews());
    state.began?.();
    let output: { last: unknown } | undefined;
    const handle = () =>
      needsContext ? callHandler(plan, state, next, environment) : next.handle();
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
