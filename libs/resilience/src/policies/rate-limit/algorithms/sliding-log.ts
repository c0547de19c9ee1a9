import { clearUsage, LATEST, type Algorithm, type Demand, type Usage } from './algorithm.js';
import { at, FIRST, HEADER, pack, TOTAL, unpack, type GroupLog } from './group-log.js';

/** With these, a log has at most 61 groups whatever the limit, and a permit is under a slice late. */
export const sliceOf = (windowMs: number): number => Math.ceil(windowMs / 60);

/**
 * Hits in groups, each of which comes back a window after its last hit. `mark` is when the oldest
 * does. The newest group is whatever of `amount` is not in the log, so one group needs no log.
 */
export class SlidingLog implements Algorithm {
  constructor(
    private readonly windowMs: number,
    /** Hits within one slice of time share a group. */
    private readonly sliceMs = 1,
  ) {}

  used(usage: Usage, now: number): number {
    if (usage.extra !== undefined && usage.mark <= now)
      this.dropExpired(usage, unpack(usage.extra, usage.mark), now);
    return usage.amount;
  }

  msUntil(usage: Usage, now: number, _rate: number, target: number): number {
    let excess = usage.amount - target;
    if (usage.extra === undefined || excess === 1) return usage.mark - now;
    const log = unpack(usage.extra, usage.mark);
    for (let index = at(log, FIRST); index < log.length; index += 2) {
      excess -= at(log, index + 1);
      if (excess <= 0) return at(log, index) - now;
    }
    return usage.expiresAt - now;
  }

  /** A permit that is taken as soon as it is back returns a window later, and so on. */
  msUntilTurn(usage: Usage, now: number, rate: number, { capacity, cost, ahead }: Demand): number {
    if (usage.amount + ahead + cost <= capacity) return 0;
    const perWindow = capacity - (capacity % cost);
    const windows = Math.floor((ahead + cost - 1) / perWindow);
    const target = capacity - (ahead + cost - windows * perWindow);
    const firstMs = usage.amount > target ? this.msUntil(usage, now, rate, target) : 0;
    return firstMs + Math.ceil((windows * this.windowMs * capacity) / rate);
  }

  take(usage: Usage, _now: number, _rate: number, cost: number, from: number): number {
    const expiresAt = Math.max(usage.expiresAt, from + this.windowMs);
    if (usage.amount > 0 && this.isLaterSlice(expiresAt, usage.expiresAt)) {
      usage.extra = pack(this.logNewest(usage));
    }
    usage.expiresAt = expiresAt;
    usage.amount += cost;
    if (usage.extra === undefined) usage.mark = expiresAt;
    return 0;
  }

  refund(usage: Usage, _now: number, _rate: number, cost: number, chargedAt: number): void {
    if (usage.amount === 0) return;
    const log = this.logNewest(usage);
    const expiresAt = chargedAt + this.windowMs;
    for (let index = log.length - 2; cost > 0 && index >= at(log, FIRST); index -= 2) {
      if (chargedAt !== LATEST) {
        if (at(log, index) < expiresAt) break;
        if (this.isLaterSlice(at(log, index), expiresAt)) continue;
      }
      const count = at(log, index + 1);
      const returned = Math.min(cost, count);
      cost -= returned;
      this.reduce(usage, log, returned);
      if (returned < count) log[index + 1] = count - returned;
      else log.splice(index, 2);
    }
    if (usage.amount > 0) this.unlogNewest(usage, log);
    else clearUsage(usage);
  }

  private dropExpired(usage: Usage, log: GroupLog, now: number): void {
    let first = at(log, FIRST);
    for (; first < log.length && at(log, first) <= now; first += 2) {
      this.reduce(usage, log, at(log, first + 1));
    }
    if (first > log.length / 2) {
      log.splice(HEADER, first - HEADER);
      first = HEADER;
    }
    log[FIRST] = first;
    this.keep(usage, log);
  }

  private isLaterSlice(time: number, other: number): boolean {
    return Math.floor(time / this.sliceMs) * this.sliceMs > other;
  }

  private reduce(usage: Usage, log: GroupLog, count: number): void {
    usage.amount -= count;
    log[TOTAL] = at(log, TOTAL) - count;
  }

  private logNewest(usage: Usage): GroupLog {
    const { extra, mark, expiresAt, amount } = usage;
    if (extra === undefined) return [amount, HEADER, expiresAt, amount];
    const log = unpack(extra, mark);
    log.push(expiresAt, amount - at(log, TOTAL));
    log[TOTAL] = amount;
    return log;
  }

  private unlogNewest(usage: Usage, log: GroupLog): void {
    log[TOTAL] = usage.amount - (log.pop() ?? 0);
    usage.expiresAt = log.pop() ?? 0;
    this.keep(usage, log);
  }

  private keep(usage: Usage, log: GroupLog): void {
    usage.mark = log[at(log, FIRST)] ?? usage.expiresAt;
    usage.extra = at(log, TOTAL) === 0 ? undefined : pack(log);
  }
}
