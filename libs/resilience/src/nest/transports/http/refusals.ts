import { Logger } from '@nestjs/common';
import type { ResilienceError } from '../../../core/errors.js';
import { toError, type Refusal } from '../../../policies/rate-limit/rules/refusal.js';
import { Exchange } from './exchange.js';
import type { HttpSettings } from './http.settings.js';
import { LimitedAnswer } from './limited-answer.js';
import {
  rawRequest,
  rawResponse,
  sendJson,
  setHeaders,
  type HeaderValues,
  type Request,
  type Response,
} from './messages.js';
import type { RateLimitHeaders } from './rate-limit-headers.js';
import { leaveBodyUnread } from './unread-body.js';

const RETRY_AFTER = 'retry-after';

/** Turns refusals into HTTP responses. */
export class Refusals {
  private readonly shaped = new WeakSet<ResilienceError>();
  private hasLoggedBadShape = false;
  private lastAnswer: LimitedAnswer | undefined;

  constructor(
    private readonly refusalBody: HttpSettings['refusalBody'],
    private readonly headers: RateLimitHeaders,
  ) {}

  /** Readies a refusal for whichever exception filter will answer it. */
  prepare(error: ResilienceError, request: Request, response: Response): void {
    const exchange = Exchange.of(request);
    if (exchange) exchange.refusedWith = error;
    setHeaders(response, { [RETRY_AFTER]: `${error.retryAfterSeconds}` });
    if (!this.refusalBody || this.shaped.has(error)) return;
    this.shaped.add(error);
    Object.assign(error, { response: this.shape(error, this.refusalBody) });
  }

  /** Gives the error for a rate limit's refusal, and the response that limit's headers. */
  errorFor(refusal: Refusal, response: Response): ResilienceError {
    setHeaders(response, this.headers.ofRefused(refusal.charge));
    return toError(refusal);
  }

  /** Answers at the gate, where there is no exception filter. */
  send(error: ResilienceError, request: Request, response: Response): void {
    this.prepare(error, request, response);
    this.sendEarly(error.getStatus(), JSON.stringify(error.getResponse()), request, response);
  }

  /** As `send`, but a flood of refusals with the default body builds no error. */
  sendLimited(refusal: Refusal, request: Request, response: Response): void {
    if (this.refusalBody || refusal.storeUnavailable) {
      this.send(this.errorFor(refusal, response), request, response);
      return;
    }
    const { charge } = refusal;
    if (!this.lastAnswer?.fits(charge)) this.lastAnswer = new LimitedAnswer(charge);
    const { status, retryAfterSeconds, json } = this.lastAnswer;
    const headers = this.headers.ofRefused(charge);
    headers[RETRY_AFTER] = `${retryAfterSeconds}`;
    this.sendEarly(status, json, request, response, headers);
  }

  sendEarly(
    status: number,
    json: string,
    request: Request,
    response: Response,
    headers: HeaderValues = {},
  ): void {
    const raw = rawResponse(response);
    if (raw.headersSent) return;
    leaveBodyUnread(rawRequest(request), raw);
    sendJson(response, status, headers, json);
  }

  private shape(error: ResilienceError, refusalBody: (error: ResilienceError) => unknown): unknown {
    try {
      const body = refusalBody(error) ?? error.getResponse();
      JSON.stringify(body);
      // As Nest does with an exception whose response is plain text.
      return typeof body === 'object' ? body : { statusCode: error.getStatus(), message: body };
    } catch (cause) {
      if (!this.hasLoggedBadShape) {
        new Logger('Resilience').error(`refusalBody failed; sending the default: ${String(cause)}`);
      }
      this.hasLoggedBadShape = true;
      return error.getResponse();
    }
  }
}
