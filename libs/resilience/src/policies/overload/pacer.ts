import type { PriorityLevel } from '../../core/priority.js';

/** Just under full use, so that a backlog shrinks. */
const AIMED_UTILIZATION = 0.99;
const SMALLEST_BURST = 2;
/** With nothing admitted, the capacity could not be measured again. */
const LEAST_PER_MS = 1 / 1000;

/** How far a priority may overdraw, in bursts, and how late the loop may be, in allowed delays. */
const LEEWAY: Record<PriorityLevel, { debt: number; delay: number }> = {
  critical: { debt: Infinity, delay: Infinity },
  high: { debt: 2, delay: 4 },
  normal: { debt: 1, delay: 1 },
  low: { debt: 0, delay: 0.5 },
};
const DEEPEST_DEBT = 3;

/**
 * Admits requests at the pace that the event loop can serve. It is one token bucket, which higher
 * priorities may overdraw further, so lower ones get only what they leave.
 */
export class Pacer {
  private tokens = 0;

  constructor(
    private readonly maxDelayMs: number,
    private refilledAt: number,
  ) {}

  /** `capacity` is in requests a millisecond; `delayMs` is how late the loop is running. */
  admits(priority: PriorityLevel, now: number, capacity: number, delayMs: number): boolean {
    const perMs = Math.max(AIMED_UTILIZATION * capacity, LEAST_PER_MS);
    const burst = Math.max(perMs * this.maxDelayMs, SMALLEST_BURST);
    this.tokens = Math.min(this.tokens + (now - this.refilledAt) * perMs, burst);
    this.refilledAt = now;

    const leeway = LEEWAY[priority];
    const floor = -leeway.debt * burst;
    if (delayMs > leeway.delay * this.maxDelayMs) {
      // The loop is behind, whatever the tokens say, so lower priorities must wait too.
      this.tokens = Math.min(this.tokens, floor);
      return false;
    }
    if (this.tokens < floor) return false;
    this.tokens = Math.max(this.tokens - 1, -DEEPEST_DEBT * burst);
    return true;
  }
}
