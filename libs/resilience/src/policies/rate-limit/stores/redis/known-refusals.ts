import type { Clock } from '../../../../core/clock.js';
import type { Charge } from '../../charge.js';
import type { RateLimitDecision } from '../../rate-limit.options.js';
import { KeyTable } from '../memory/key-table.js';
import type { Step } from './steps.js';

/** How long Redis's refusal is repeated without asking, so how late a reset elsewhere is seen. */
const TRUSTED_FOR_MS = 500;

interface KnownRefusal {
  readonly decision: RateLimitDecision;
  readonly cost: number;
  readonly isBlocked: boolean;
  readonly heardAt: number;
  /** The policies that were asked along with it. Any other might demand a longer wait. */
  readonly companions: ReadonlySet<unknown>;
}

/** One policy's clients that Redis has refused, each kept until its wait is over. */
export class KnownRefusals {
  private readonly table: KeyTable<KnownRefusal>;
  private trustedFrom = -Infinity;

  constructor(
    private readonly clock: Clock,
    maxKeys: number,
  ) {
    this.table = new KeyTable(clock, maxKeys);
  }

  /** Remembers a block, or with a `stage` any refusal that only time will lift. */
  hear(charge: Charge, step: Step, stage?: readonly Charge[]): void {
    const { decision, isBlocked } = step;
    if (!decision) return;
    // Unless every call counts, a refund may be moments away.
    if (!isBlocked && (decision.allowed || !stage || charge.settings.count !== 'all')) {
      this.forget(charge.key);
      return;
    }
    const now = this.now();
    const entry = this.table.open(charge.key, now);
    const companions = new Set<unknown>(stage?.map(({ policy }) => policy));
    const earlier = entry.extra;
    if (earlier && now - earlier.heardAt < TRUSTED_FOR_MS) {
      for (const policy of earlier.companions) companions.add(policy);
    }
    const cost = stage ? charge.cost : 1;
    entry.extra = { decision: { ...decision }, cost, isBlocked, heardAt: now, companions };
    entry.expiresAt = now + decision.retryAfterMs;
    entry.blockedUntil = isBlocked ? entry.expiresAt : 0;
    this.table.save(now);
  }

  forget(key: string): void {
    if (this.table.size > 0) this.table.delete(key, this.now());
  }

  /** What Redis has just said of this very charge, if it refused it. */
  recent(charge: Charge, stage: readonly Charge[]): RateLimitDecision | undefined {
    if (this.table.size === 0) return undefined;
    const now = this.now();
    const refusal = this.table.open(charge.key, now).extra;
    if (!refusal || now - refusal.heardAt >= TRUSTED_FOR_MS) return undefined;
    if (refusal.heardAt <= this.trustedFrom) return undefined;
    if (refusal.cost !== charge.cost || refusal.decision.limit !== charge.limit) return undefined;
    for (const other of stage) {
      if (other !== charge && !refusal.companions.has(other.policy)) return undefined;
    }
    return repeat(refusal, now, charge.limit);
  }

  /** A refusal of any age that covers this call. */
  standing({ key, limit }: Charge, cost: number): RateLimitDecision | undefined {
    if (this.table.size === 0) return undefined;
    const now = this.now();
    const refusal = this.table.open(key, now).extra;
    if (!refusal) return undefined;
    const covers = refusal.isBlocked || (cost >= refusal.cost && limit <= refusal.decision.limit);
    return covers ? repeat(refusal, now, limit) : undefined;
  }

  /** What Redis has said so far was said under other settings. */
  distrust(): void {
    this.trustedFrom = this.now();
  }

  clear(): void {
    this.table.clear();
  }

  private now(): number {
    return Math.floor(this.clock.now());
  }
}

function repeat(
  { decision, heardAt }: KnownRefusal,
  now: number,
  limit: number,
): RateLimitDecision {
  return {
    allowed: false,
    limit,
    used: decision.used,
    remaining: decision.remaining,
    resetMs: Math.max(0, decision.resetMs - (now - heardAt)),
    retryAfterMs: decision.retryAfterMs - (now - heardAt),
  };
}
