interface Ranked {
  rank: number;
  readonly size: number;
}

/** Keeps items sorted by a size that moves in steps of one, at one swap a step. */
export class SizeRanking<T extends Ranked> {
  /** Largest first. */
  private readonly items: T[] = [];
  /** At each index, how many items are larger than that. */
  private readonly largerThan: number[] = [];

  get largest(): T | undefined {
    return this.items[0];
  }

  /** An item joins when it grows to 1. */
  grew(item: T): void {
    if (item.size === 1) item.rank = this.items.push(item) - 1;
    const firstOfOldSize = this.largerThan[item.size - 1] ?? 0;
    this.largerThan[item.size - 1] = firstOfOldSize + 1;
    this.swap(item, firstOfOldSize);
  }

  /** An item leaves when it shrinks to 0. */
  shrank(item: T): void {
    const lastOfOldSize = (this.largerThan[item.size] ?? 0) - 1;
    this.largerThan[item.size] = lastOfOldSize;
    this.swap(item, lastOfOldSize);
    if (item.size === 0) this.items.pop();
  }

  private swap(item: T, rank: number): void {
    const other = this.items[rank];
    if (!other || other === item) return;
    other.rank = item.rank;
    this.items[other.rank] = other;
    item.rank = rank;
    this.items[rank] = item;
  }
}
