import type { Clock } from '../../../core/clock.js';
import { toRetryAfterSeconds } from '../../../core/errors.js';
import type { Charge } from '../../../policies/rate-limit/charge.js';
import type { RateLimitDecision } from '../../../policies/rate-limit/rate-limit.options.js';
import type { HeaderFamilies } from './http.settings.js';
import type { HeaderValues } from './messages.js';

type Decided = Charge & { decision: RateLimitDecision };

function isShown(charge: Charge): charge is Decided {
  return charge.decision !== undefined && !charge.policy.settings.shadow;
}

function tightestFirst({ decision: a }: Decided, { decision: b }: Decided): number {
  return a.remaining - b.remaining || b.resetMs - a.resetMs;
}

/** The one place that knows the formats: the IETF draft may still rename its parameters. */
export class RateLimitHeaders {
  constructor(
    private readonly families: HeaderFamilies,
    private readonly clock: Clock,
  ) {}

  ofAdmitted(charges: readonly Charge[]): HeaderValues {
    const isInOrder = charges.length === 1 && charges.every(isShown);
    return this.describe(isInOrder ? charges : charges.filter(isShown).sort(tightestFirst));
  }

  /** Names the refusing rule alone, so that `Retry-After` is never earlier than a reset time. */
  ofRefused(charge: Charge): HeaderValues {
    return this.describe(isShown(charge) ? [charge] : []);
  }

  private describe(charges: readonly Decided[]): HeaderValues {
    const headers: HeaderValues = {};
    const tightest = charges[0]?.decision;
    if (!tightest) return headers;
    if (this.families.xRateLimit) {
      headers['x-ratelimit-limit'] = `${tightest.limit}`;
      headers['x-ratelimit-remaining'] = `${tightest.remaining}`;
      headers['x-ratelimit-reset'] =
        `${Math.ceil((this.clock.date() + untilMoreMs(tightest)) / 1000)}`;
    }
    if (!this.families.ietf) return headers;
    let policies = '';
    let standings = '';
    for (const { policy, limit, windowMs, decision } of charges) {
      const item = `${policies === '' ? '' : ', '}"${policy.identity.publicName}"`;
      const waitMs = untilMoreMs(decision);
      const seconds = decision.allowed ? Math.ceil(waitMs / 1000) : toRetryAfterSeconds(waitMs);
      policies += `${item};q=${limit};w=${Math.ceil(windowMs / 1000)}`;
      standings += `${item};r=${decision.remaining};t=${seconds}`;
    }
    headers['ratelimit-policy'] = policies;
    headers.ratelimit = standings;
    return headers;
  }
}

function untilMoreMs(decision: RateLimitDecision): number {
  return decision.allowed ? decision.resetMs : decision.retryAfterMs;
}
