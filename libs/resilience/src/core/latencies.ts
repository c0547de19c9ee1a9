/** The upper of two in the middle. With no values it is `Infinity`, which nothing exceeds. */
export function median(values: readonly number[]): number {
  return values.toSorted((a, b) => a - b)[values.length >> 1] ?? Infinity;
}

/** The last few durations of something. */
export class Latencies {
  private readonly recent: number[] = [];
  private next = 0;
  private sorted: number[] = [];
  private unsorted = 0;

  constructor(private readonly capacity: number) {}

  get size(): number {
    return this.recent.length;
  }

  add(ms: number): void {
    this.recent[this.next] = ms;
    this.next = (this.next + 1) % this.capacity;
    this.unsorted++;
  }

  /** It may miss the latest tenth, since sorting for every call would cost too much. 0 with none. */
  percentile(share: number): number {
    if (this.unsorted > this.sorted.length / 10) {
      this.sorted = this.recent.toSorted((a, b) => a - b);
      this.unsorted = 0;
    }
    return this.sorted[Math.floor(share * (this.sorted.length - 1))] ?? 0;
  }
}
