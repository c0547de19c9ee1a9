import type { Clock } from '../../../core/clock.js';
import { deferred } from '../../../core/promises.js';
import { Timetable } from '../../../core/timetable.js';
import type { QueueEntry } from '../queue-entry.js';
import type { SlotPools } from '../slot-pools.js';

/** A closing app waits for a delayed job only if it is due this soon. */
const WORTH_DRAINING_MS = 10_000;

/** Keeps the counts and the timers of a queue's waiting entries in step with what each awaits. */
export class Waiters {
  /** When each delayed job is due, and when each other waiter is turned away. */
  readonly delays: Timetable<QueueEntry>;
  private readonly deadlines: Timetable<QueueEntry>;

  constructor(
    private readonly pools: SlotPools,
    private readonly clock: Clock,
    onDue: (entry: QueueEntry) => void,
    onOverdue: (entry: QueueEntry) => void,
  ) {
    this.delays = new Timetable(clock, onDue, true);
    this.deadlines = new Timetable(clock, onOverdue);
  }

  /** Whether any of them could still run before a closing app has closed. */
  get areWorthDraining(): boolean {
    const { delays, pools, clock } = this;
    const dueSoon = delays.items(clock.now() + WORTH_DRAINING_MS);
    if (dueSoon.some(({ job }) => !job?.awaitsCircuit)) return true;
    let parked = 0;
    // With nothing running, a slot that is taken is being kept for a delayed job.
    for (const { delayed, depth, running } of pools.crowded)
      parked += running > 0 ? depth : delayed;
    return pools.waiting > parked;
  }

  add(entry: QueueEntry, awaits: QueueEntry['awaits']): void {
    entry.turn ??= deferred();
    entry.awaits = awaits;
    this.count(entry, 1);
  }

  /** Does nothing if it does not wait. */
  remove(entry: QueueEntry): void {
    if (!entry.awaits) return;
    if (entry.awaits === 'loan') entry.lender?.nextBorrowers?.remove(entry);
    else entry.pool.room?.remove(entry);
    this.delays.delete(entry);
    this.deadlines.cancel(entry.deadline);
    this.count(entry, -1);
    entry.awaits = undefined;
  }

  setDeadline(entry: QueueEntry, dueAt: number): void {
    this.deadlines.cancel(entry.deadline);
    entry.deadline = dueAt < Infinity ? this.deadlines.book(entry, dueAt) : undefined;
  }

  /** From now on it waits as a request would. */
  attend(entry: QueueEntry): void {
    this.count(entry, -1);
    entry.unattended = false;
    this.count(entry, 1);
  }

  private count({ pool, awaits, unattended, placement }: QueueEntry, change: number): void {
    this.pools.waiting += change;
    if (awaits === 'redis') pool.asking += change;
    else if (awaits === 'time') pool.countDelayed(placement.tenant, change);
    else if (awaits === 'slot' && unattended) pool.unattended += change;
  }
}
