import type { Clock, Timer } from '../../../core/clock.js';
import type { QueueSettings } from '../backpressure.settings.js';
import type { Ticket } from './ticket.js';

/**
 * Enforces `maxWait` on one timer. Most waiters start long before theirs is up, so nothing is
 * recorded for each: when the timer fires, it lists those who are still there.
 */
export class WaitLimit {
  private timer: Timer | undefined;
  /** The next to fall due is last. */
  private listed: Ticket[] = [];

  constructor(
    private readonly clock: Clock,
    private readonly settings: Pick<QueueSettings, 'maxWaitMs' | 'jobMaxWaitMs'>,
    private readonly waiters: () => Iterable<Ticket>,
    private readonly onDue: (ticket: Ticket) => void,
  ) {}

  dueAt({ isJob, arrivedAt }: Ticket): number {
    return arrivedAt + ((isJob ? this.settings.jobMaxWaitMs : this.settings.maxWaitMs) ?? Infinity);
  }

  /** For a waiter that has just arrived. */
  watch(ticket: Ticket): void {
    if (!this.timer) this.armFor(ticket);
  }

  /** For when older tickets have come back to wait. */
  relist(): void {
    this.timer?.cancel();
    this.listed = [];
    this.expire();
  }

  private readonly expire = (): void => {
    this.timer = undefined;
    const next = this.expireListed() ?? this.expireListed(this.list());
    if (next) this.armFor(next);
  };

  /** Returns the first listed waiter that still has time. */
  private expireListed(listed = this.listed): Ticket | undefined {
    this.listed = listed;
    const now = this.clock.now();
    for (let ticket = listed.at(-1); ticket; ticket = listed.at(-1)) {
      if (ticket.lane && this.dueAt(ticket) > now) return ticket;
      listed.pop();
      if (ticket.lane) this.onDue(ticket);
    }
    return undefined;
  }

  private list(): Ticket[] {
    return [...this.waiters()]
      .filter((ticket) => this.dueAt(ticket) < Infinity)
      .sort((a, b) => b.arrivedAt - a.arrivedAt);
  }

  private armFor(ticket: Ticket): void {
    const dueAt = this.dueAt(ticket);
    if (dueAt === Infinity) return;
    this.timer?.cancel();
    this.timer = this.clock.setTimer(this.expire, dueAt - this.clock.now());
  }
}
