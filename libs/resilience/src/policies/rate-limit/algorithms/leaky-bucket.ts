import { LATEST, type Usage } from './algorithm.js';
import { TokenBucket } from './token-bucket.js';

/** A token bucket in which each call waits until the debt ahead of it has drained. */
export class LeakyBucket extends TokenBucket {
  override take(usage: Usage, now: number, limit: number, cost: number): number {
    const delayMs = Math.ceil(this.debt(usage, now, limit) / limit);
    super.take(usage, now, limit, cost);
    return delayMs;
  }

  /** Only the last turn can be given back: a newcomer would otherwise share one with a waiter. */
  override refund(usage: Usage, now: number, limit: number, cost: number, turnAt = LATEST): void {
    const turnEndsAt = turnAt + Math.ceil((cost * this.windowMs) / limit);
    if (turnAt === LATEST || turnEndsAt >= usage.expiresAt) super.refund(usage, now, limit, cost);
  }
}
