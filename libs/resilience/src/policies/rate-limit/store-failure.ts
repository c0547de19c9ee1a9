import type { Adjustment, Charge } from './charge.js';
import type { RateLimitDecision } from './rate-limit.options.js';
import { takeInMemory } from './stores/memory/memory-quotas.js';

/** Applies `onStoreError` to the charges that Redis failed. Returns one that denies the call. */
export function decideWithoutRedis(charges: readonly Charge[]): Charge | undefined {
  let denier: Charge | undefined;
  const local: Charge[] = [];
  for (const charge of charges) {
    if (!charge.storeFailed) continue;
    const { settings, counts, shared } = charge.policy;
    counts.storeErrors++;
    if (settings.onStoreError === 'deny' && !settings.shadow) denier = charge;
    if (settings.onStoreError !== 'local') continue;
    charge.decision = shared?.refusals.standing(charge.key, charge.limit, charge.cost);
    if (!charge.decision) local.push(charge);
  }
  if (!denier) takeInMemory(local);
  return denier;
}

/** Under `'local'` the change is made in this instance's memory; otherwise there is no decision. */
export function adjustWithoutRedis(
  charge: Charge,
  adjustment: Adjustment,
): RateLimitDecision | undefined {
  const { settings, counts, memory, shared } = charge.policy;
  counts.storeErrors++;
  if (settings.onStoreError !== 'local') return undefined;
  const local = memory.adjust(charge, adjustment);
  const known = shared?.refusals.standing(charge.key, charge.limit, 1);
  return known && known.retryAfterMs > local.retryAfterMs ? known : local;
}
