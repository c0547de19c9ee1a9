import { clearUsage, LATEST, type Algorithm, type Demand, type Usage } from './algorithm.js';
import type { Calendar } from './calendar.js';

/** One count, which starts with the key's first hit and ends a window later. */
export class FixedWindow implements Algorithm {
  constructor(private readonly windowMs: number) {}

  used(usage: Usage): number {
    return usage.amount;
  }

  msUntil(usage: Usage, now: number): number {
    return usage.expiresAt - now;
  }

  msUntilTurn(usage: Usage, now: number, rate: number, { capacity, cost, ahead }: Demand): number {
    const left = Math.max(0, capacity - usage.amount);
    if (ahead + cost <= left) return 0;
    const windows = Math.ceil(
      (ahead + cost - left + (left % cost)) / (capacity - (capacity % cost)),
    );
    const endsAt = usage.amount > 0 ? usage.expiresAt : this.endOf(now);
    return endsAt - now + Math.ceil(((windows - 1) * this.windowMs * capacity) / rate);
  }

  take(usage: Usage, _now: number, _rate: number, cost: number, from: number): number {
    if (usage.amount === 0) usage.expiresAt = this.endOf(from);
    usage.amount += cost;
    return 0;
  }

  refund(usage: Usage, _now: number, _rate: number, cost: number, chargedAt: number): void {
    if (chargedAt !== LATEST && chargedAt < this.startOf(usage)) return;
    usage.amount -= cost;
    if (usage.amount <= 0) clearUsage(usage);
  }

  protected startOf(usage: Usage): number {
    return usage.expiresAt - this.windowMs;
  }

  protected endOf(firstHitAt: number): number {
    return firstHitAt + this.windowMs;
  }
}

/** One count for a day, week or month. Its times are dates, and `mark` is that of the first hit. */
export class CalendarWindow extends FixedWindow {
  constructor(
    windowMs: number,
    private readonly calendar: Calendar,
  ) {
    super(windowMs);
  }

  override take(usage: Usage, now: number, rate: number, cost: number): number {
    if (usage.amount === 0) usage.mark = now;
    return super.take(usage, now, rate, cost, now);
  }

  protected override startOf(usage: Usage): number {
    return usage.mark;
  }

  protected override endOf(firstHitAt: number): number {
    return this.calendar.periodAt(firstHitAt).end;
  }
}
