import type { Clock, Timer } from './clock.js';

export interface Booking<Item> {
  readonly item: Item;
  readonly dueAt: number;
  /** Orders those that are due at the same time. */
  readonly number: number;
  /** Its place in the heap. */
  index: number;
}

function isBefore<Item>(a: Booking<Item>, b: Booking<Item>): boolean {
  return a.dueAt === b.dueAt ? a.number < b.number : a.dueAt < b.dueAt;
}

/** Any number of items that each fall due at a time of their own, on one timer. */
export class Timetable<Item> {
  /** A binary heap, with the earliest first. */
  private readonly heap: Booking<Item>[] = [];
  private readonly bookings = new Map<Item, Booking<Item>>();
  private booked = 0;
  private timer: Timer | undefined;
  private firesAt = Infinity;

  /** With `awaited`, an item holds the process open. */
  constructor(
    private readonly clock: Clock,
    private readonly onDue: (item: Item) => void,
    private readonly awaited = false,
  ) {}

  get size(): number {
    return this.heap.length;
  }

  get nextDueAt(): number {
    return this.heap[0]?.dueAt ?? Infinity;
  }

  items(dueBefore = Infinity): Item[] {
    return this.heap
      .toSorted((a, b) => a.number - b.number)
      .flatMap(({ item, dueAt }) => (dueAt < dueBefore ? [item] : []));
  }

  /** It replaces any earlier time of the item. `Infinity` is never. */
  set(item: Item, dueAt: number): void {
    this.delete(item);
    if (dueAt < Infinity) this.bookings.set(item, this.book(item, dueAt));
  }

  has(item: Item): boolean {
    return this.bookings.has(item);
  }

  delete(item: Item): void {
    this.cancel(this.bookings.get(item));
  }

  /** For a caller that keeps the booking. A busy map would keep each item alive for longer. */
  book(item: Item, dueAt: number): Booking<Item> {
    const booking = { item, dueAt, number: this.booked++, index: this.heap.length };
    this.heap.push(booking);
    this.settle(booking);
    if (dueAt < this.firesAt) this.arm();
    return booking;
  }

  cancel(booking: Booking<Item> | undefined): void {
    if (!booking || this.heap[booking.index] !== booking) return;
    this.bookings.delete(booking.item);
    const last = this.heap.pop();
    if (last && last !== booking) {
      last.index = booking.index;
      this.heap[last.index] = last;
      this.settle(last);
    }
    // Most items leave long before their time, so a timer that does no harm is left to fire.
    if (this.awaited && this.size === 0) this.arm();
  }

  /** Moves a booking up or down the heap to where it belongs. */
  private settle(booking: Booking<Item>): void {
    const { heap } = this;
    for (;;) {
      const parent = heap[(booking.index - 1) >> 1];
      const [left, right] = [heap[2 * booking.index + 1], heap[2 * booking.index + 2]];
      const child = left && right && isBefore(right, left) ? right : left;
      if (parent && isBefore(booking, parent)) this.swap(booking, parent);
      else if (child && isBefore(child, booking)) this.swap(booking, child);
      else return;
    }
  }

  private swap(a: Booking<Item>, b: Booking<Item>): void {
    [a.index, b.index] = [b.index, a.index];
    this.heap[a.index] = a;
    this.heap[b.index] = b;
  }

  private arm(): void {
    const { clock } = this;
    this.timer?.cancel();
    this.firesAt = this.nextDueAt;
    if (this.size > 0)
      this.timer = clock.setTimer(this.fire, this.firesAt - clock.now(), this.awaited);
  }

  private readonly fire = (): void => {
    const now = this.clock.now();
    for (let first = this.heap[0]; first && first.dueAt <= now; first = this.heap[0]) {
      this.cancel(first);
      this.onDue(first.item);
    }
    this.arm();
  };
}
