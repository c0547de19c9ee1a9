import type { Environment } from '../../../core/environment.js';
import { RateLimitedError, rateLimitedBody, type ResilienceError } from '../../../core/errors.js';
import { limitText, toError, type Refusal } from '../../../policies/rate-limit/rules/refusal.js';
import type { HttpSettings } from './http.settings.js';
import {
  answerOf,
  cut,
  rawResponse,
  unsent,
  write,
  type Answer,
  type HeaderValues,
  type Request,
  type Response,
} from './messages.js';
import type { RateLimitHeaders } from './rate-limit-headers.js';

export const BAN = 'ban';

/** Counts the refusal of a banned client, and gives its error. */
export function bannedError(leftMs: number, { events }: Environment): ResilienceError {
  events.refused(BAN, 'rate_limited');
  return new RateLimitedError(BAN, leftMs, '0');
}

/** Turns refusals into HTTP responses. */
export class Refusals {
  /** One error can reach several requests, as through a shared promise. */
  private readonly shaped = new WeakMap<ResilienceError, { request: Request; own: unknown }>();
  private readonly jsonType: string | undefined;

  constructor(
    private readonly settings: Pick<HttpSettings, 'refusalBody' | 'refusalContentType'>,
    private readonly headers: RateLimitHeaders,
    private readonly environment: Environment,
  ) {
    const type = settings.refusalContentType;
    this.jsonType = type && /^[^;]*\bjson\b/.test(type) ? type : undefined;
  }

  /** Readies a refusal for whichever exception filter will answer it. */
  prepare(error: ResilienceError, request: Request, response: Response): void {
    this.reshape(error, request);
    unsent(response)?.setHeader('retry-after', `${error.retryAfterSeconds}`);
    if (this.jsonType) unsent(response)?.setHeader('content-type', this.jsonType);
  }

  answerTo(error: ResilienceError, request: Request, headers: HeaderValues = {}): Answer {
    this.reshape(error, request);
    headers['retry-after'] = `${error.retryAfterSeconds}`;
    return this.answer(error.getStatus(), error.getResponse(), headers);
  }

  /** As `answerTo`, but with the default body it builds no error. */
  answerToLimit(refusal: Refusal, request: Request): Answer {
    const { charge } = refusal;
    const headers: HeaderValues = {};
    this.headers.setRefused({ setHeader: (name, value) => (headers[name] = value) }, charge);
    if (this.settings.refusalBody || refusal.storeUnavailable) {
      return this.answerTo(toError(refusal), request, headers);
    }
    const body = rateLimitedBody(charge.retryAfterMs, limitText(charge));
    headers['retry-after'] = `${body.retryAfterSeconds}`;
    return this.answer(body.statusCode, body, headers);
  }

  /** Adds to `headers`. */
  private answer(status: number, content: unknown, headers: HeaderValues): Answer {
    const textType = this.jsonType ? undefined : this.settings.refusalContentType;
    const isText = typeof content === 'string';
    // Under a JSON type, text becomes what Nest makes of an exception whose response is text.
    const json = isText ? { statusCode: status, message: content } : content;
    if (isText && textType) return answerOf(status, content, textType, headers);
    return answerOf(status, JSON.stringify(json), this.jsonType, headers);
  }

  /** Never throws: its callers have nobody to throw to. */
  send(answer: Answer, request: Request, response: Response): void {
    try {
      if (rawResponse(response).headersSent) {
        cut(response);
        return;
      }
      write(request, response, answer);
    } catch (error) {
      this.environment.events.failed('refusal', error);
      cut(response);
    }
  }

  private reshape(error: ResilienceError, request: Request): void {
    const { refusalBody } = this.settings;
    if (!refusalBody) return;
    const earlier = this.shaped.get(error);
    if (earlier?.request === request) return;
    const own = earlier?.own ?? error.getResponse();
    this.shaped.set(error, { request, own });
    try {
      const body = refusalBody(Object.assign(error, { response: own }), request) ?? own;
      if (typeof JSON.stringify(body) === 'string') Object.assign(error, { response: body });
    } catch (cause) {
      this.environment.events.failed('refusalBody', cause);
    }
  }
}
