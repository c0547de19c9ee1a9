import {
  HttpStatus,
  Inject,
  Injectable,
  Optional,
  type CallHandler,
  type ExecutionContext,
  type NestInterceptor,
} from '@nestjs/common';
import { catchError, tap, throwError, type Observable } from 'rxjs';
import { runInContext } from '../../core/calls/call.js';
import { ResilienceError } from '../../core/errors.js';
import type { HandlerLimits } from './handler-limits.js';
import type { Request, Response } from './http/messages.js';
import { RouteContext } from './http/route-context.js';
import { HANDLER_LIMITS } from './rate-limit.guard.js';

/** Ties a handler's call to its request, and gives refusals from inside their transport's form. */
@Injectable()
export class HandlerInterceptor implements NestInterceptor {
  /** Optional: a handler keeps this interceptor in a later application without the module. */
  constructor(@Optional() @Inject(HANDLER_LIMITS) private readonly limits?: HandlerLimits) {}

  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    if (!this.limits) return next.handle();
    const around = context.getType() === 'http' ? aroundRoute : aroundMessage;
    return around(this.limits, context, next);
  }
}

function aroundRoute(
  limits: HandlerLimits,
  context: ExecutionContext,
  next: CallHandler,
): Observable<unknown> {
  const [request, response] = context.getArgs<[Request, Response]>();
  const plan = limits.planOf(context);
  const exchange = plan?.isTiedToRequest ? limits.exchangeOf(context, plan) : undefined;
  const handled = exchange
    ? runInContext(new RouteContext(exchange, response), () => next.handle())
    : next.handle();
  return handled.pipe(
    tap((result) => {
      // A fallback may have answered in the job's place.
      if (plan?.answersAccepted && isJob(result)) response.statusCode = HttpStatus.ACCEPTED;
    }),
    catchError((error: unknown) => {
      if (error instanceof ResilienceError)
        limits.services.refusals.prepare(error, request, response);
      // An abort that the client caused by leaving is no error of the app's, to be logged.
      const hasLeft = isAbort(error) && exchange?.cancellation().cancelled;
      return throwError(() => (hasLeft ? exchange.cancellation().reason : error));
    }),
  );
}

function aroundMessage(
  limits: HandlerLimits,
  context: ExecutionContext,
  next: CallHandler,
): Observable<unknown> {
  const ledger = limits.ledgerOfMessage(context);
  return next.handle().pipe(
    tap({ complete: () => ledger?.settle('success') }),
    catchError((error: unknown) => {
      ledger?.settleError(error);
      return throwError(() => limits.transportErrors.convert(error, context.getType()));
    }),
  );
}

function isAbort(error: unknown): boolean {
  const { name } = (error ?? {}) as { name?: unknown };
  return name === 'AbortError' || name === 'CanceledError';
}

function isJob(result: unknown): boolean {
  return typeof result === 'object' && result !== null && 'jobId' in result;
}
