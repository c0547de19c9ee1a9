import type { Clock, Timer } from './clock.js';

export interface Deadline<T> {
  readonly item: T;
  readonly dueAt: number;
  previous: Deadline<T> | undefined;
  next: Deadline<T> | undefined;
  pending: boolean;
}

/**
 * Any number of timeouts of one length on one timer. They fall due in the order they were added,
 * so adding and removing are constant time.
 */
export class DeadlineList<T> {
  private first: Deadline<T> | undefined;
  private last: Deadline<T> | undefined;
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
      previous: this.last,
      next: undefined,
      pending: true,
    };
    if (this.last) this.last.next = deadline;
    else this.first = deadline;
    this.last = deadline;
    this.timer ??= this.clock.setTimer(this.fireDue, this.durationMs);
    return deadline;
  }

  /** Returns false if the deadline has already fired or been removed. */
  remove(deadline: Deadline<T>): boolean {
    if (!deadline.pending) return false;
    const { previous, next } = deadline;
    if (previous) previous.next = next;
    else this.first = next;
    if (next) next.previous = previous;
    else this.last = previous;
    deadline.pending = false;
    deadline.previous = deadline.next = undefined;
    return true;
  }

  private readonly fireDue = (): void => {
    const now = this.clock.now();
    while (this.first && this.first.dueAt <= now) {
      const due = this.first;
      this.remove(due);
      this.onDue(due.item);
    }
    this.timer =
      this.first && this.clock.setTimer(this.fireDue, this.first.dueAt - this.clock.now());
  };
}
