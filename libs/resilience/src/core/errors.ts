import { HttpException } from '@nestjs/common';

export type OverloadCode =
  'queue_full' | 'queue_timeout' | 'dropped' | 'overloaded' | 'shutting_down';

export type RefusalCode =
  'rate_limited' | 'store_unavailable' | 'circuit_open' | 'timeout' | OverloadCode;

/** The default HTTP body of a refusal. */
export interface RefusalBody {
  statusCode: number;
  error: RefusalCode;
  message: string;
  retryAfterSeconds: number;
  /** For a rate limit, such as `"5/1m"`. */
  limit?: string;
  /** For a durable job that may have been queued. */
  jobId?: string;
}

const REFUSALS: Record<RefusalCode, readonly [status: number, message: string]> = {
  rate_limited: [429, 'Too many requests'],
  store_unavailable: [503, 'The shared store is unavailable'],
  circuit_open: [503, 'A dependency is failing, so it was not called'],
  timeout: [504, 'The call timed out'],
  queue_full: [503, 'The queue is full'],
  queue_timeout: [503, 'The call waited too long in the queue'],
  dropped: [503, 'The call was dropped from the queue to make room'],
  overloaded: [503, 'The service is overloaded'],
  shutting_down: [503, 'The service is shutting down'],
};

export function toRetryAfterSeconds(retryAfterMs: number): number {
  return Math.max(1, Math.ceil(retryAfterMs / 1000));
}

export function defaultRefusalBody(code: RefusalCode, retryAfterMs: number): RefusalBody {
  const [statusCode, message] = REFUSALS[code];
  return { statusCode, error: code, message, retryAfterSeconds: toRetryAfterSeconds(retryAfterMs) };
}

export function rateLimitedBody(retryAfterMs: number, limit: string): RefusalBody {
  const body = defaultRefusalBody('rate_limited', retryAfterMs);
  body.limit = limit;
  return body;
}

/** A call that a policy refused or gave up on. It has no stack trace: refusing must be cheap. */
export class ResilienceError extends HttpException {
  declare readonly code: RefusalCode;
  declare readonly policy: string;
  /** Whole seconds, at least 1. */
  declare readonly retryAfterSeconds: number;
  /** Set when a durable job may have run, or may yet. Look it up before sending it again. */
  declare readonly jobId: string | undefined;

  constructor(policy: string, body: RefusalBody, jobId?: string) {
    if (jobId !== undefined) body.jobId = jobId;
    const { stackTraceLimit } = Error;
    // Even a limit of 0 costs a walk of the stack.
    (Error as { stackTraceLimit: unknown }).stackTraceLimit = undefined;
    super(body, body.statusCode);
    Error.stackTraceLimit = stackTraceLimit;
    this.stack = `${this.name}: ${this.message}`;
    this.code = body.error;
    this.policy = policy;
    if (jobId !== undefined) this.jobId = jobId;
    this.retryAfterSeconds = body.retryAfterSeconds;
  }
}

/** 429: the caller is over a rate limit. */
export class RateLimitedError extends ResilienceError {
  /** Such as `"5/1m"`. */
  declare readonly limit: string;

  constructor(policy: string, retryAfterMs: number, limit: string) {
    super(policy, rateLimitedBody(retryAfterMs, limit));
    this.limit = limit;
  }
}

/** 503: Redis is down, and the policy cannot do without it. */
export class StoreUnavailableError extends ResilienceError {
  constructor(policy: string, retryAfterMs = 1000, jobId?: string) {
    super(policy, defaultRefusalBody('store_unavailable', retryAfterMs), jobId);
  }
}

/** 503: the dependency is failing, so the method was not called. */
export class CircuitOpenError extends ResilienceError {
  /** Whether only one key's circuit is open, so that another host may well answer. */
  declare readonly isKeyed: boolean;

  constructor(policy: string, retryAfterMs: number, isKeyed = false) {
    super(policy, defaultRefusalBody('circuit_open', retryAfterMs));
    this.isKeyed = isKeyed;
  }
}

/** 504: the method took too long. It may still be running. */
export class CallTimeoutError extends ResilienceError {
  constructor(policy: string, retryAfterMs = 1000, jobId?: string) {
    super(policy, defaultRefusalBody('timeout', retryAfterMs), jobId);
  }
}

/** 503: there was no room or no time for the call. `code` says why. */
export class OverloadedError extends ResilienceError {
  declare readonly code: OverloadCode;

  constructor(code: OverloadCode, policy: string, retryAfterMs = 1000, jobId?: string) {
    super(policy, defaultRefusalBody(code, retryAfterMs), jobId);
  }
}

/** True when a policy kept the work from running. A timeout is not that: the work ran. */
export function isRefusal(error: unknown): error is ResilienceError {
  return error instanceof ResilienceError && error.code !== 'timeout';
}
