import { rateLimitedBody, toRetryAfterSeconds } from '../../../core/errors.js';
import type { Charge } from '../../../policies/rate-limit/charge.js';
import { limitText } from '../../../policies/rate-limit/rules/refusal.js';

/** The default answer to a refused charge. In a flood, one serves many requests in a row. */
export class LimitedAnswer {
  readonly status: number;
  readonly retryAfterSeconds: number;
  readonly json: string;
  private readonly policy: Charge['policy'];
  private readonly limit: number;

  constructor(charge: Charge) {
    const body = rateLimitedBody(charge.retryAfterMs, limitText(charge));
    this.status = body.statusCode;
    this.retryAfterSeconds = body.retryAfterSeconds;
    this.json = JSON.stringify(body);
    this.policy = charge.policy;
    this.limit = charge.limit;
  }

  fits({ policy, limit, retryAfterMs }: Charge): boolean {
    return (
      policy === this.policy &&
      limit === this.limit &&
      toRetryAfterSeconds(retryAfterMs) === this.retryAfterSeconds
    );
  }
}
