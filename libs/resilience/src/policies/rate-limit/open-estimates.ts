import type { Clock } from '../../core/clock.js';
import type { Charge } from './charge.js';
import { KeyTable } from './stores/memory/key-table.js';

/** Nobody reports the end of a call that was cut off, so a key is forgotten after this. */
const KEPT_FOR_MS = 120_000;
const RETRY_AFTER_MS = 1000;

/**
 * What this instance's running calls have reserved. Most of it may be back in a moment, so a call
 * that is refused for want of it must not be told to stay away until the end of the month.
 */
export class OpenEstimates {
  private readonly table: KeyTable<never>;

  constructor(
    private readonly clock: Clock,
    maxKeys: number,
  ) {
    this.table = new KeyTable(clock, maxKeys);
  }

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
    if (this.table.size === 0 || !decision || charge.refusalBlocks) return;
    const excess = decision.used + cost - capacity;
    if (excess <= 0 || excess > this.table.open(keyOf(charge), this.clock.now()).amount) return;
    decision.retryAfterMs = Math.min(decision.retryAfterMs, RETRY_AFTER_MS);
    decision.resetMs = Math.min(decision.resetMs, RETRY_AFTER_MS);
  }

  clear(): void {
    this.table.clear();
  }

  private add(charge: Charge, permits: number): void {
    const now = this.clock.now();
    const entry = this.table.open(keyOf(charge), now);
    entry.amount += permits;
    if (permits > 0) entry.expiresAt = now + KEPT_FOR_MS;
    if (entry.amount <= 0) entry.expiresAt = 0;
    this.table.save(now);
  }
}

const keyOf = ({ policy, key }: Charge): string => `${policy.identity.name}\n${key}`;
