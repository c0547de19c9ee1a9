import {
  Inject,
  Injectable,
  Optional,
  type CallHandler,
  type ExecutionContext,
  type NestInterceptor,
} from '@nestjs/common';
import { catchError, identity, Observable, takeUntil, tap, throwError } from 'rxjs';
import type { CostMeter } from '../../core/calls/call.js';
import { CallContext, currentContext } from '../../core/calls/context.js';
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
    const hasNews = (): boolean => !!state.background || (!plan.isRoute && !!state.caller());
    const needsContext = plan.needsContext || (this.limits.protectsProviders && hasNews());
    const meter = state.began();
    let output: { last: unknown } | undefined;
    const run = () => (needsContext ? callHandler(plan, state, next, environment) : next.handle());
    const handle = () => withMeter(meter, run);
    const meetsPolicy = plan.needsContext || this.limits.protectsProviders;
    return (meetsPolicy && state.attend ? state.attend(handle) : handle()).pipe(
      tap({
        next: (last) => {
          output = { last };
          if (!isAsyncIterator(last)) state.gave(last);
        },
        unsubscribe: () => {
          state.left();
        },
        complete: () => {
          if (isAsyncIterator(output?.last)) follow(output.last, state, meter);
          else state.succeeded(output?.last);
        },
      }),
      catchError((error: unknown) => {
        const thrown = state.failed(error, output !== undefined);
        return throwError(() => thrown);
      }),
      plan.isFeed
        ? takeUntil(new Observable((end) => environment.draining.onCancel(end.next.bind(end))))
        : identity,
    );
  }
}

/** Lets `reportCost` find the request. The context has no call, so it cancels nothing. */
function withMeter<Result>(meter: CostMeter | undefined, work: () => Result): Result {
  if (!meter || currentContext()?.meter === meter) return work();
  return new CallContext(undefined, undefined, meter).run(work);
}

function isAsyncIterator(value: unknown): value is AsyncIterator<unknown> {
  return Symbol.asyncIterator in Object(value) && 'next' in (value as object);
}

/** Nest reads an iterator after the interceptors, so the call ends only then. It stays the same object. */
function follow(
  iterator: AsyncIterator<unknown>,
  state: HandlerState,
  meter: CostMeter | undefined,
): void {
  const next = iterator.next.bind(iterator);
  let output: { last: unknown } | undefined;
  let isOver = false;
  if (iterator.return) {
    before(iterator, 'return', () => {
      if (!isOver) state.left();
      isOver = true;
    });
  }
  iterator.next = async (...args) => {
    try {
      const step = await withMeter(meter, () => next(...args));
      if (!step.done) {
        output = { last: step.value };
        state.gave(step.value);
      } else if (!isOver) state.succeeded(output?.last);
      isOver ||= step.done === true;
      return step;
    } catch (error) {
      isOver = true;
      throw state.failed(error, output !== undefined);
    }
  };
}
