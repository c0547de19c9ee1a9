import {
  HttpStatus,
  type CallHandler,
  type ExecutionContext,
  type NestInterceptor,
} from '@nestjs/common';
import { catchError, tap, throwError, type Observable } from 'rxjs';
import { ResilienceError } from '../common/errors.js';
import type { HandlerLimits } from './handler-limits.js';
import type { Request, Response } from './messages.js';

/** Ties a handler's call to its request, and gives refusals from inside their transport's form. */
export class HandlerInterceptor implements NestInterceptor {
  constructor(private readonly limits: HandlerLimits) {}

  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    return context.getType() === 'http' ? this.route(context, next) : this.message(context, next);
  }

  private route(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const [request, response] = context.getArgs<[Request, Response]>();
    const plan = this.limits.planOf(context);
    const exchange = plan?.isTiedToRequest ? this.limits.exchangeOf(context, plan) : undefined;
    return next.handle().pipe(
      tap((result) => {
        // A fallback may have answered in the job's place.
        if (plan?.answersAccepted && isJob(result)) response.statusCode = HttpStatus.ACCEPTED;
      }),
      catchError((error: unknown) => {
        if (error instanceof ResilienceError) {
          this.limits.services.refusals.prepare(error, request, response);
        }
        // An abort that the client caused by leaving is no error of the app's, to be logged.
        const hasLeft = isAbort(error) && exchange?.cancellation().cancelled;
        return throwError(() => (hasLeft ? exchange.cancellation().reason : error));
      }),
    );
  }

  private message(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    const ledger = this.limits.ledgerOfMessage(context);
    const succeed = (): void => ledger?.settle('success');
    return next.handle().pipe(
      tap({ complete: succeed }),
      catchError((error: unknown) => {
        ledger?.settleError(error);
        return throwError(() => this.limits.transportErrors.convert(error, context.getType()));
      }),
    );
  }
}

function isAbort(error: unknown): boolean {
  const { name } = (error ?? {}) as { name?: unknown };
  return name === 'AbortError' || name === 'CanceledError';
}

function isJob(result: unknown): boolean {
  return typeof result === 'object' && result !== null && 'jobId' in result;
}
