const SLICES = 10;

/** A few counters over a moving window. Old counts leave a tenth of the window at a time, with no timer. */
export class RollingCounts {
  /** The totals, then each slice's own counts. */
  private readonly cells: number[];
  private readonly sliceMs: number;
  private slice = 0;
  private sliceEndsAt = -Infinity;

  constructor(
    windowMs: number,
    private readonly counters: number,
  ) {
    this.sliceMs = windowMs / SLICES;
    this.cells = new Array<number>((SLICES + 1) * counters).fill(0);
  }

  /** Forgets what has left the window. Call it before adding or reading. */
  advance(now: number): void {
    if (now < this.sliceEndsAt) return;
    const passed = Math.floor((now - this.sliceEndsAt) / this.sliceMs) + 1;
    if (passed >= SLICES) {
      this.cells.fill(0);
      this.sliceEndsAt = now + this.sliceMs;
      return;
    }
    this.sliceEndsAt += passed * this.sliceMs;
    for (let step = 0; step < passed; step++) {
      this.slice = (this.slice + 1) % SLICES;
      for (let counter = 0; counter < this.counters; counter++) {
        this.add(counter, -(this.cells[this.cellOf(counter)] ?? 0));
      }
    }
  }

  add(counter: number, amount = 1): void {
    const cell = this.cellOf(counter);
    this.cells[cell] = (this.cells[cell] ?? 0) + amount;
    this.cells[counter] = this.total(counter) + amount;
  }

  total(counter: number): number {
    return this.cells[counter] ?? 0;
  }

  private cellOf(counter: number): number {
    return (this.slice + 1) * this.counters + counter;
  }
}
