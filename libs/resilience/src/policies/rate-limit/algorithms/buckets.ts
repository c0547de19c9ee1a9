import { clearUsage, LATEST, type Algorithm, type Demand, type Usage } from './algorithm.js';

/** About a century. It keeps times exact when a vast burst meets a slow refill. */
export const LONGEST_REFILL_MS = 3e12;

/**
 * `amount` is the debt at the time `mark`. A permit adds `windowMs` to it and each millisecond
 * takes `rate` off, so every whole rate is exact.
 */
export class TokenBucket implements Algorithm {
  constructor(protected readonly windowMs: number) {}

  used(usage: Usage, now: number, rate: number): number {
    return Math.ceil(this.debt(usage, now, rate) / this.windowMs);
  }

  msUntil(usage: Usage, now: number, rate: number, target: number): number {
    return Math.min(this.msUntilDebt(usage, now, rate, target), usage.expiresAt - now);
  }

  msUntilTurn(usage: Usage, now: number, rate: number, { capacity, cost, ahead }: Demand): number {
    return Math.max(0, this.msUntilDebt(usage, now, rate, capacity - cost - ahead));
  }

  take(usage: Usage, now: number, rate: number, cost: number, from: number): number {
    const debt = this.debt(usage, now, rate);
    // The refill starts at the `from` of the call that found the bucket full.
    const mark = debt > 0 ? Math.max(now, usage.mark) : from;
    this.setDebt(usage, mark, rate, debt + cost * this.windowMs);
    return 0;
  }

  refund(usage: Usage, now: number, rate: number, cost: number): void {
    const debt = this.debt(usage, now, rate) - cost * this.windowMs;
    if (debt > 0) this.setDebt(usage, now, rate, debt);
    else clearUsage(usage);
  }

  protected debt(usage: Usage, now: number, rate: number): number {
    return Math.max(0, usage.amount - Math.max(0, now - usage.mark) * rate);
  }

  protected msUntilDebt(usage: Usage, now: number, rate: number, permits: number): number {
    return Math.ceil((this.debt(usage, now, rate) - permits * this.windowMs) / rate);
  }

  private setDebt(usage: Usage, mark: number, rate: number, debt: number): void {
    usage.amount = debt;
    usage.mark = mark;
    usage.expiresAt = mark + Math.min(Math.ceil(debt / rate), LONGEST_REFILL_MS);
  }
}

/** A token bucket in which each call is delayed until the debt before it has drained. */
export class LeakyBucket extends TokenBucket {
  override msUntilTurn(usage: Usage, now: number, rate: number, { ahead }: Demand): number {
    return this.msUntilDebt(usage, now, rate, -ahead);
  }

  override take(usage: Usage, now: number, rate: number, cost: number, from: number): number {
    const drainMs = this.msUntilDebt(usage, now, rate, 0);
    super.take(usage, now, rate, cost, from);
    return drainMs && drainMs + usage.mark - now;
  }

  /** Only the last turn can be given back: a newcomer would otherwise share one with a waiter. */
  override refund(usage: Usage, now: number, rate: number, cost: number, turnAt = LATEST): void {
    const turnEndsAt = turnAt + Math.ceil((cost * this.windowMs) / rate);
    if (turnAt === LATEST || turnEndsAt >= usage.expiresAt) super.refund(usage, now, rate, cost);
  }
}
