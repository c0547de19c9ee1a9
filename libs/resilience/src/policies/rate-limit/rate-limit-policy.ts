import type { Clock } from '../../core/clock.js';
import type { Policy, PolicyIdentity } from '../../core/policy.js';
import { NO_COUNTS, type ChargedPolicy, type Quotas, type RateLimitCounts } from './charge.js';
import { MostRefused, type RefusedClient } from './most-refused.js';
import { windowText, type RateLimitSettings } from './rate-limit.settings.js';

export interface RateLimitStats
  extends
    RateLimitCounts,
    Pick<RateLimitSettings, 'algorithm' | 'burst' | 'waitMs' | 'blockMs' | 'shadow'> {
  name: string;
  /** Unset when it is a function. */
  limit: number | undefined;
  /** Such as `1m` or `month`. */
  window: string;
  key: 'ip' | 'user' | 'global' | 'header' | 'function';
}

/** One rule and its quotas. */
export class RateLimitPolicy implements Policy<RateLimitSettings, RateLimitStats>, ChargedPolicy {
  readonly mostRefused: MostRefused;
  readonly counts = { ...NO_COUNTS };
  /** A cost that was set while running. It holds at every place, whatever cost that has. */
  liveCost: RateLimitSettings['cost'] = undefined;
  readonly definedCost: RateLimitSettings['cost'];

  constructor(
    readonly identity: PolicyIdentity,
    public settings: RateLimitSettings,
    readonly quotas: Quotas,
    readonly clock: Clock,
    private readonly onUpdate: () => void,
  ) {
    this.mostRefused = new MostRefused(clock);
    this.definedCost = settings.cost;
  }

  update(settings: RateLimitSettings): void {
    this.settings = settings;
    this.liveCost = settings.cost === this.definedCost ? undefined : settings.cost;
    this.quotas.forgetAnswers?.();
    this.onUpdate();
  }

  /** On this instance, in the last minutes, most refused first. */
  topRefused(): RefusedClient[] {
    return this.mostRefused.top();
  }

  stats(): RateLimitStats {
    const { limit, key = 'ip', algorithm, burst, waitMs, blockMs, shadow } = this.settings;
    return {
      name: this.identity.name,
      ...this.counts,
      limit: typeof limit === 'number' ? limit : undefined,
      window: windowText(this.settings),
      key: typeof key === 'string' ? key : typeof key === 'object' ? 'header' : 'function',
      ...{ algorithm, burst, waitMs, blockMs, shadow },
    };
  }
}
