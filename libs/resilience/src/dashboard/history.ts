import type { Snapshot } from '../telemetry/snapshot.js';
import { Interval } from './interval.js';
import { PANELS, type Panel } from './panels.js';
import type { Series } from './view.js';

export const SAMPLE_INTERVAL_MS = 2000;
const KEPT_POINTS = 150;
/** A table's rates reach this many samples back. */
const KEPT_SNAPSHOTS = 5;
const MOST_SERIES = 6;

interface Point {
  readonly atMs: number;
  readonly values: ReadonlyMap<Panel, ReadonlyMap<string, number>>;
}

/** The last five minutes, so that the page shows how trouble began as soon as it opens. */
export class History {
  private readonly points: Point[] = [];
  private readonly snapshots: { snapshot: Snapshot; atMs: number }[] = [];

  record(snapshot: Snapshot, atMs: number): void {
    const interval = this.since(-1, snapshot, atMs);
    const values = new Map(PANELS.map((panel) => [panel, largest(panel.plot(interval))]));
    if (this.points.push({ atMs, values }) > KEPT_POINTS) this.points.shift();
    if (this.snapshots.push({ snapshot, atMs }) > KEPT_SNAPSHOTS) this.snapshots.shift();
  }

  /** The last ten seconds or so. */
  recent(snapshot: Snapshot, atMs: number): Interval {
    return this.since(0, snapshot, atMs);
  }

  timesMs(): number[] {
    return this.points.map(({ atMs }) => atMs);
  }

  /** In the order of their names, so that a line keeps its colour when another overtakes it. */
  seriesOf(panel: Panel): Series[] {
    const points = this.points.map(({ values }) => values.get(panel));
    const sums = new Map<string, number>();
    for (const point of points) {
      point?.forEach((value, name) => sums.set(name, (sums.get(name) ?? 0) + value));
    }
    return [...largest(sums).keys()]
      .sort()
      .map((name) => ({ name, values: points.map((point) => point?.get(name) ?? 0) }));
  }

  private since(index: number, snapshot: Snapshot, atMs: number): Interval {
    const start = this.snapshots.at(index) ?? { snapshot, atMs };
    return new Interval(start.snapshot, snapshot, atMs - start.atMs);
  }
}

function largest(values: Iterable<readonly [string, number]>): Map<string, number> {
  const positive = [...values].filter(([, value]) => value > 0);
  return new Map(positive.sort(([, a], [, b]) => b - a).slice(0, MOST_SERIES));
}
