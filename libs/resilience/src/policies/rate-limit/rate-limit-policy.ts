import type { PolicyIdentity } from '../../core/policy.js';
import { GLOBAL_KEY, keyOfAddress, keyOfValue } from './keys/client-key.js';
import type { RateLimitSettings } from './rate-limit.settings.js';
import type { MemoryQuotas } from './stores/memory/memory-quotas.js';
import type { RedisQuotas } from './stores/redis/redis-quotas.js';

export interface RateLimitStats {
  name: string;
  allowed: number;
  refused: number;
  shadowRefused: number;
  /** Decisions that Redis could not make. */
  storeErrors: number;
}

/** One rule and its quotas. A key may hold a secret: only the stores make it safe to keep. */
export class RateLimitPolicy {
  readonly globalKey = GLOBAL_KEY;
  readonly keyOfAddress = keyOfAddress;
  readonly keyOfValue = keyOfValue;
  readonly counts: RateLimitStats;
  /** When only some calls count, a refusal may be due to calls that will be refunded. */
  readonly refusalBlocks: boolean;

  constructor(
    readonly identity: PolicyIdentity,
    readonly settings: RateLimitSettings,
    /** With Redis, used only while that is away. */
    readonly memory: MemoryQuotas,
    readonly shared: RedisQuotas | undefined,
  ) {
    this.counts = { name: identity.name, allowed: 0, refused: 0, shadowRefused: 0, storeErrors: 0 };
    this.refusalBlocks = settings.blockMs > 0 && settings.count === 'all';
  }

  stats(): RateLimitStats {
    return { ...this.counts };
  }
}
