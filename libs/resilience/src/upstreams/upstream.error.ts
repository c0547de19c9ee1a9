import { HttpException } from '@nestjs/common';
import {
  CallTimeoutError,
  OverloadedError,
  toRetryAfterSeconds,
  type ResilienceError,
} from '../core/errors.js';
import { isFailureStatus } from '../core/failures/error-fields.js';
import { attachVerdict } from '../core/failures/error-verdict.js';
import { retryAfterMs } from '../core/failures/retry-after.js';

export type AnswerHeaders = Readonly<Record<string, string | string[] | undefined>>;

interface Details {
  readonly status?: number;
  readonly headers?: AnswerHeaders;
  readonly body?: unknown;
  readonly cause?: unknown;
}

const REFUSED = { statusCode: 503, error: 'overloaded', message: 'A dependency is overloaded' };
const TIMED_OUT = { statusCode: 504, error: 'timeout', message: 'A dependency timed out' };
export const FAILED = { statusCode: 502, error: 'bad_gateway', message: 'A dependency failed' };
const ANSWERS: Partial<Record<number, typeof FAILED>> = {
  429: REFUSED,
  503: REFUSED,
  408: TIMED_OUT,
  504: TIMED_OUT,
};
const TIMEOUT_CODE = /^(UND_ERR_\w+_TIMEOUT|ETIMEDOUT)$/;

/**
 * An upstream answered with a status from 400 up, or gave no answer that could be read. Uncaught, it
 * answers 503, 504 or 502, and shows the client nothing of what the upstream said.
 *
 * @example
 * if (error instanceof UpstreamError && error.upstreamStatus === 404) throw new NotFoundException();
 */
export class UpstreamError extends HttpException {
  /** The upstream's name. */
  readonly upstream: string;
  /** Unset if no answer came. `cause` then says why. */
  readonly upstreamStatus: number | undefined;
  /** Set if the upstream refused the request. */
  readonly retryAfterSeconds: number | undefined;
  /** With names in lower case. Like `body`, it is not enumerable, so that no log shows it. */
  declare readonly headers: AnswerHeaders;
  /** Parsed, if it is JSON, or else its text. */
  declare readonly body: unknown;

  /** @internal */
  constructor(upstream: string, what: string, { status, headers = {}, body, cause }: Details) {
    const isTimeout = TIMEOUT_CODE.test(String((cause as { code?: unknown } | undefined)?.code));
    const answer = isTimeout ? TIMED_OUT : (ANSWERS[status ?? 0] ?? FAILED);
    const askedMs = retryAfterMs({ headers });
    const retryAfterSeconds = answer === REFUSED ? toRetryAfterSeconds(askedMs) : undefined;
    super({ ...answer, retryAfterSeconds }, answer.statusCode, { cause });
    this.message = `The upstream ${upstream} ${what}`;
    this.upstream = upstream;
    this.upstreamStatus = status;
    this.retryAfterSeconds = retryAfterSeconds;
    Object.defineProperties(this, { headers: { value: headers }, body: { value: body } });
    // Policies judge it by the upstream's status, and not by the one that it would answer with.
    const failureByDefault = status === undefined || status < 300 || isFailureStatus(status);
    attachVerdict(this, { failureByDefault, retryAfterMs: askedMs, status });
  }

  /**
   * The error of ours that means the same, for transports that have no HTTP status.
   * @internal
   */
  asRefusal(): ResilienceError | undefined {
    const { upstream, retryAfterSeconds } = this;
    if (retryAfterSeconds)
      return new OverloadedError('overloaded', upstream, retryAfterSeconds * 1000);
    return this.getStatus() === TIMED_OUT.statusCode ? new CallTimeoutError(upstream) : undefined;
  }
}
