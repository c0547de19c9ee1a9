import type { Clock, Timer } from './clock.js';
import { LinkedList, type Linked } from './linked-list.js';

export interface Deadline<T> extends Linked<Deadline<T>> {
  readonly item: T;
  readonly dueAt: number;
  pending: boolean;
}

/**
 * Any number of timeouts of one length on one timer. They fall due in the order they were added,
 * so adding and removing are constant time.
 */
export class DeadlineList<T> {
  private readonly pending = new LinkedList<Deadline<T>>();
  private timer: Timer | undefined;

  constructor(
    private readonly clock: Clock,
    private readonly durationMs: number,
    private readonly onDue: (item: T) => void,
  ) {}

  /** Pass `now` when the clock has just been read. */
  add(item: T, now = this.clock.now()): Deadline<T> {
    const deadline: Deadline<T> = {
      item,
      dueAt: now + this.durationMs,
      previous: undefined,
      next: undefined,
      pending: true,
    };
    this.pending.push(deadline);
    this.timer ??= this.clock.setTimer(this.fireDue, this.durationMs);
    return deadline;
  }

  /** Returns false if the deadline has already fired or been removed. */
  remove(deadline: Deadline<T>): boolean {
    if (!deadline.pending) return false;
    deadline.pending = false;
    this.pending.remove(deadline);
    return true;
  }

  private readonly fireDue = (): void => {
    const now = this.clock.now();
    for (let due = this.pending.first; due && due.dueAt <= now; due = this.pending.first) {
      this.remove(due);
      this.onDue(due.item);
    }
    const next = this.pending.first;
    this.timer = next && this.clock.setTimer(this.fireDue, next.dueAt - this.clock.now());
  };
}
