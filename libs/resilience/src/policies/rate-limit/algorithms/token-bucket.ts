import { clearUsage, type Algorithm, type Usage } from './algorithm.js';

/** About a century. It keeps times exact when a vast burst meets a slow refill. */
export const LONGEST_REFILL_MS = 3e12;

/**
 * `amount` is the debt at the time `mark`. A permit adds `windowMs` to it and each millisecond
 * takes `limit` off, so every rate is exact in whole numbers.
 */
export class TokenBucket implements Algorithm {
  constructor(protected readonly windowMs: number) {}

  used(usage: Usage, now: number, limit: number): number {
    return Math.ceil(this.debt(usage, now, limit) / this.windowMs);
  }

  msUntil(usage: Usage, now: number, limit: number, target: number): number {
    const excess = this.debt(usage, now, limit) - target * this.windowMs;
    return Math.min(Math.ceil(excess / limit), usage.expiresAt - now);
  }

  take(usage: Usage, now: number, limit: number, cost: number): number {
    this.setDebt(usage, now, limit, this.debt(usage, now, limit) + cost * this.windowMs);
    return 0;
  }

  refund(usage: Usage, now: number, limit: number, cost: number): void {
    const debt = this.debt(usage, now, limit) - cost * this.windowMs;
    if (debt > 0) this.setDebt(usage, now, limit, debt);
    else clearUsage(usage);
  }

  protected debt(usage: Usage, now: number, limit: number): number {
    return Math.max(0, usage.amount - Math.max(0, now - usage.mark) * limit);
  }

  private setDebt(usage: Usage, now: number, limit: number, debt: number): void {
    usage.amount = debt;
    usage.mark = now;
    usage.expiresAt = now + Math.min(Math.ceil(debt / limit), LONGEST_REFILL_MS);
  }
}
