import type { Clock, Timer } from '../../../core/clock.js';
import type { QueueEntry } from '../queue-entry.js';

/** Jobs due within one step wake together, which bounds how often all of them are looked at. */
const STEP_MS = 100;

/** Jobs that met a refusal and sit out its retry time, all on one timer. */
export class PutBacks {
  private readonly dueAt = new Map<QueueEntry, number>();
  private timer: Timer | undefined;
  private wakesAt = Infinity;

  constructor(
    private readonly clock: Clock,
    private readonly onDue: (entries: QueueEntry[]) => void,
  ) {}

  get size(): number {
    return this.dueAt.size;
  }

  entries(): Iterable<QueueEntry> {
    return this.dueAt.keys();
  }

  add(entry: QueueEntry, delayMs: number): void {
    const dueAt = this.clock.now() + delayMs;
    this.dueAt.set(entry, dueAt);
    if (dueAt < this.wakesAt) this.wakeAt(dueAt);
  }

  takeAll(): QueueEntry[] {
    const entries = [...this.entries()];
    this.dueAt.clear();
    this.wakeAt(Infinity);
    return entries;
  }

  private wakeAt(time: number): void {
    this.timer?.cancel();
    this.wakesAt = time;
    if (time < Infinity) this.timer = this.clock.setTimer(this.wake, time - this.clock.now(), true);
  }

  private readonly wake = (): void => {
    const now = this.clock.now();
    const due: QueueEntry[] = [];
    let nextDueAt = Infinity;
    for (const [entry, dueAt] of this.dueAt) {
      if (dueAt <= now) due.push(entry);
      else nextDueAt = Math.min(nextDueAt, dueAt);
    }
    for (const entry of due) this.dueAt.delete(entry);
    this.wakeAt(Math.max(nextDueAt, now + STEP_MS));
    this.onDue(due);
  };
}
