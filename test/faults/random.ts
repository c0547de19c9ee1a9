import { hash } from 'node:crypto';

/** The same choices for the same seed. */
export class Random {
  private draws = 0;

  constructor(private readonly seed: string) {}

  between(least: number, most: number): number {
    const bits = hash('sha1', `${this.seed}/${this.draws++}`, 'buffer').readUInt32BE();
    return least + (bits % (most - least + 1));
  }

  pick<T>(items: T[]): T {
    return items[this.between(0, items.length - 1)];
  }

  shuffle<T>(items: T[]): T[] {
    const left = [...items];
    return items.map(() => left.splice(this.between(0, left.length - 1), 1)[0]);
  }
}
