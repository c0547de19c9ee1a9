import { Catch, type ArgumentsHost, type ExceptionFilter } from '@nestjs/common';
import { throwError } from 'rxjs';
import { ResilienceError } from '../../core/errors.js';
import { UpstreamError } from '../../upstreams/upstream.error.js';
import type { HandlerLimits } from './handler-limits.js';
import { answerOf, unsent, type Request, type Response } from './http/messages.js';
import { RequestState } from './http/request-state.js';
import { catches } from '../internals/handlers.js';

const BAD_GATEWAY = 502;

/**
 * Adds `Retry-After` and the app's body shape to a refusal thrown anywhere, then hands it to the
 * filter that would have had it. Unlike a global interceptor, it costs other requests nothing.
 */
@Catch(ResilienceError, UpstreamError)
export class RefusalFilter implements ExceptionFilter {
  constructor(
    private readonly limits: HandlerLimits,
    private readonly appFilters: readonly ExceptionFilter[],
  ) {}

  catch(error: ResilienceError | UpstreamError, host: ArgumentsHost): unknown {
    const filter = this.appFilters.findLast((candidate) => catches(candidate, error));
    if (error instanceof UpstreamError) return this.passOn(error, host, filter);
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

  private passOn(error: UpstreamError, host: ArgumentsHost, filter?: ExceptionFilter): unknown {
    if (host.getType() !== 'http') {
      if (filter) return filter.catch(error, host);
      if (host.getType() !== 'rpc') throw error;
      return throwError(() => ({ status: 'error', ...(error.getResponse() as object) }));
    }
    const [request, response] = host.getArgs<[Request, Response]>();
    const { refusals, environment } = this.limits.services;
    const { retryAfterSeconds, upstream } = error;
    if (retryAfterSeconds) unsent(response)?.setHeader('retry-after', `${retryAfterSeconds}`);
    if (filter) return filter.catch(error, host);
    // The client is told nothing of the cause, so the log must be.
    if (error.getStatus() === BAD_GATEWAY) environment.events.failed(upstream, error);
    refusals.send(
      answerOf(error.getStatus(), JSON.stringify(error.getResponse())),
      request,
      response,
    );
    return undefined;
  }
}
