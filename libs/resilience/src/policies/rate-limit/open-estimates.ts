import type { Clock } from '../../core/clock.js';
import type { Charge, ChargedPolicy } from './charge.js';
import { KeyTable } from './stores/memory/key-table.js';

/** Nobody reports the end of a call that was cut off, so a key is forgotten after this. */
const KEPT_FOR_MS = 120_000;
const RETRY_AFTER_MS = 1000;

/**
 * What this instance's running calls have reserved. Most of it may be back in a moment, so a call
 * that is refused for want of it must not be told to stay away until the end of the month.
 */
export class OpenEstimates {
  private readonly tables = new Map<ChargedPolicy, KeyTable<never>>();

  constructor(
    private readonly clock: Clock,
    private readonly maxKeys: number,
  ) {}

  open(charge: Charge): void {
    if (charge.holder && charge.cost > 0) this.add(charge, (charge.estimate = charge.cost));
  }

  close(charge: Charge): void {
    if (charge.estimate > 0) this.add(charge, -charge.estimate);
    charge.estimate = 0;
  }

  /** Shortens a refusal's wait if the call would fit without the open estimates. */
  shorten(charge: Charge): void {
    const { decision, cost, capacity } = charge;
    const table = this.tables.get(charge.policy);
    if (!table?.size || !decision || charge.refusalBlocks) return;
    const excess = decision.used + cost - capacity;
    if (excess <= 0 || excess > table.open(charge.key, this.clock.now()).amount) return;
    decision.retryAfterMs = Math.min(decision.retryAfterMs, RETRY_AFTER_MS);
    decision.resetMs = Math.min(decision.resetMs, RETRY_AFTER_MS);
  }

  clear(): void {
    for (const table of this.tables.values()) table.clear();
  }

  private add({ policy, key }: Charge, permits: number): void {
    let table = this.tables.get(policy);
    if (!table) this.tables.set(policy, (table = new KeyTable(this.clock, this.maxKeys)));
    const now = this.clock.now();
    const entry = table.open(key, now);
    entry.amount += permits;
    if (permits > 0) entry.expiresAt = now + KEPT_FOR_MS;
    if (entry.amount <= 0) entry.expiresAt = 0;
    table.save(now);
  }
}
