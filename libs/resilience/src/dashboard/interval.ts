import type { Snapshot } from '../telemetry/snapshot.js';

/** Two snapshots, which turn totals into rates. */
export class Interval {
  constructor(
    private readonly before: Snapshot,
    readonly now: Snapshot,
    private readonly elapsedMs: number,
  ) {}

  /** How fast each named total grew, a second. */
  rates(totalsOf: (snapshot: Snapshot) => [name: string, total: number][]): Map<string, number> {
    const earlier = new Map(totalsOf(this.before));
    const seconds = Math.max(1, this.elapsedMs / 1000);
    return new Map(
      totalsOf(this.now).map(([name, total]) => [
        name,
        (total - (earlier.get(name) ?? 0)) / seconds,
      ]),
    );
  }
}
