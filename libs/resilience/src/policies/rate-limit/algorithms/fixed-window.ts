import { clearUsage, LATEST, type Algorithm, type Usage } from './algorithm.js';

/** One count, which starts with the key's first hit and ends a window later. */
export class FixedWindow implements Algorithm {
  constructor(private readonly windowMs: number) {}

  used(usage: Usage): number {
    return usage.amount;
  }

  msUntil(usage: Usage, now: number): number {
    return usage.expiresAt - now;
  }

  take(usage: Usage, now: number, _limit: number, cost: number): number {
    if (usage.amount === 0) usage.expiresAt = now + this.windowMs;
    usage.amount += cost;
    return 0;
  }

  refund(usage: Usage, _now: number, _limit: number, cost: number, chargedAt: number): void {
    if (chargedAt !== LATEST && chargedAt < usage.expiresAt - this.windowMs) return;
    usage.amount -= cost;
    if (usage.amount <= 0) clearUsage(usage);
  }
}
