import { Catch, type ArgumentsHost, type ExceptionFilter } from '@nestjs/common';
import { throwError } from 'rxjs';
import { ResilienceError } from '../../core/errors.js';
import type { HandlerLimits } from './handler-limits.js';
import type { Request, Response } from './http/messages.js';
import { RequestState } from './http/request-state.js';
import { catches } from '../internals/handlers.js';

/**
 * Adds `Retry-After` and the app's body shape to a refusal thrown anywhere, then hands it to the
 * filter that would have had it. Unlike a global interceptor, it costs other requests nothing.
 */
@Catch(ResilienceError)
export class RefusalFilter implements ExceptionFilter {
  constructor(
    private readonly limits: HandlerLimits,
    private readonly appFilters: readonly ExceptionFilter[],
  ) {}

  catch(error: ResilienceError, host: ArgumentsHost): unknown {
    const filter = this.appFilters.findLast((candidate) => catches(candidate, error));
    if (host.getType() === 'http') {
      const [request, response] = host.getArgs<[Request, Response]>();
      const { refusals } = this.limits.services;
      RequestState.of(request)?.noteRefusal(error);
      if (filter) refusals.prepare(error, request, response);
      else refusals.send(refusals.answerTo(error, request), request, response);
      return filter?.catch(error, host);
    }
    if (filter) return filter.catch(error, host);
    const converted = this.limits.transportOf(host)?.refuse(error, host) ?? error;
    if (host.getType() !== 'rpc') throw converted;
    // A microservice's filter answers with a stream, and one that throws has failed.
    return throwError(() => (converted as Error & { getError(): unknown }).getError());
  }
}
