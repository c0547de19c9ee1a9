import type { Clock, Timer } from '../../../core/clock.js';
import type { Ticket } from './ticket.js';

/** Jobs due within one step wake together, which bounds how often all of them are looked at. */
const STEP_MS = 100;

/** Jobs that met a refusal and sit out its retry time, all on one timer. */
export class PutBackJobs {
  private readonly dueAt = new Map<Ticket, number>();
  private timer: Timer | undefined;
  private wakesAt = Infinity;

  constructor(
    private readonly clock: Clock,
    private readonly onDue: (tickets: Ticket[]) => void,
  ) {}

  get size(): number {
    return this.dueAt.size;
  }

  tickets(): Iterable<Ticket> {
    return this.dueAt.keys();
  }

  add(ticket: Ticket, delayMs: number): void {
    const dueAt = this.clock.now() + delayMs;
    this.dueAt.set(ticket, dueAt);
    if (dueAt < this.wakesAt) this.wakeAt(dueAt);
  }

  takeAll(): Ticket[] {
    const tickets = [...this.tickets()];
    this.dueAt.clear();
    this.wakeAt(Infinity);
    return tickets;
  }

  private wakeAt(time: number): void {
    this.timer?.cancel();
    this.wakesAt = time;
    if (time < Infinity) this.timer = this.clock.setTimer(this.wake, time - this.clock.now(), true);
  }

  private readonly wake = (): void => {
    const now = this.clock.now();
    const due: Ticket[] = [];
    let nextDueAt = Infinity;
    for (const [ticket, dueAt] of this.dueAt) {
      if (dueAt <= now) due.push(ticket);
      else nextDueAt = Math.min(nextDueAt, dueAt);
    }
    for (const ticket of due) this.dueAt.delete(ticket);
    this.wakeAt(Math.max(nextDueAt, now + STEP_MS));
    this.onDue(due);
  };
}
