import type { Clock } from '../../../core/clock.js';
import { toRetryAfterSeconds } from '../../../core/errors.js';
import type { Charge } from '../../../policies/rate-limit/charge.js';
import type { RateLimitDecision } from '../../../policies/rate-limit/rate-limit.options.js';
import type { HeaderFamilies } from './http.settings.js';

interface HeaderTarget {
  setHeader(name: string, value: string): unknown;
}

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

  setAdmitted(target: HeaderTarget, charges: readonly Charge[]): void {
    const isInOrder = charges.length === 1 && charges.every(isShown);
    this.set(target, isInOrder ? charges : charges.filter(isShown).sort(tightestFirst));
  }

  /** Names the refusing rule alone, so that `Retry-After` is never earlier than a reset time. */
  setRefused(target: HeaderTarget, charge: Charge): void {
    if (isShown(charge)) this.set(target, [charge]);
  }

  private set(target: HeaderTarget, charges: readonly Decided[]): void {
    const tightest = charges[0]?.decision;
    if (!tightest) return;
    if (this.families.xRateLimit) {
      const resetsAt = Math.ceil((this.clock.date() + untilMoreMs(tightest)) / 1000);
      target.setHeader('x-ratelimit-limit', `${tightest.limit}`);
      target.setHeader('x-ratelimit-remaining', `${tightest.remaining}`);
      target.setHeader('x-ratelimit-reset', `${resetsAt}`);
    }
    if (!this.families.ietf) return;
    let policies = '';
    let standings = '';
    for (const { policy, limit, windowMs, decision } of charges) {
      const item = `${policies === '' ? '' : ', '}"${policy.identity.publicName}"`;
      const waitMs = untilMoreMs(decision);
      const seconds = decision.allowed ? Math.ceil(waitMs / 1000) : toRetryAfterSeconds(waitMs);
      policies += `${item};q=${limit};w=${Math.ceil(windowMs / 1000)}`;
      standings += `${item};r=${decision.remaining};t=${seconds}`;
    }
    target.setHeader('ratelimit-policy', policies);
    target.setHeader('ratelimit', standings);
  }
}

function untilMoreMs(decision: RateLimitDecision): number {
  return decision.allowed ? decision.resetMs : decision.retryAfterMs;
}
