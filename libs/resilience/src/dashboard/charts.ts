import { SAMPLE_INTERVAL_MS } from '../nest/operations/status-monitor.js';
import type { Status } from '../telemetry/status.js';
import type { Counts } from '../telemetry/trend.js';
import type { Series } from './view.js';

const KEPT_POINTS = 150;
const MOST_SERIES = 6;

export type ChartName = 'refused' | 'failed' | 'waiting';
export type Charts = Record<ChartName, Series[]>;

type Point = Record<ChartName, ReadonlyMap<string, number>>;

/** One instance's last five minutes, so that the page shows how trouble began as soon as it opens. */
export class ChartHistory {
  private readonly points: Point[] = [];
  private last: Status | undefined;

  record(status: Status): void {
    const growth = (
      section: 'rateLimits' | 'gates' | 'circuits',
      of: (totals: Counts) => number,
    ) => {
      const before = new Map(this.last?.[section].map(({ name, totals }) => [name, of(totals)]));
      return status[section].map(({ name, totals }) => {
        const gained = of(totals) - (before.get(name) ?? 0);
        return [name, (gained * 1000) / SAMPLE_INTERVAL_MS] as const;
      });
    };
    const refusals = ({ refused = 0 }: Counts) => refused;
    const point = {
      refused: largest([...growth('rateLimits', refusals), ...growth('gates', refusals)]),
      failed: largest(growth('circuits', ({ failures = 0, refused = 0 }) => failures + refused)),
      waiting: largest(status.queues.map(({ name, depth, deferred }) => [name, depth + deferred])),
    };
    if (this.points.push(point) > KEPT_POINTS) this.points.shift();
    this.last = status;
  }

  charts(): Charts {
    const seriesOf = (chart: ChartName): Series[] => {
      const names = new Set(this.points.flatMap((point) => [...point[chart].keys()]));
      const valuesOf = (name: string) => this.points.map((point) => point[chart].get(name) ?? 0);
      return busiest(Array.from(names, (name) => ({ name, values: valuesOf(name) })));
    };
    return {
      refused: seriesOf('refused'),
      failed: seriesOf('failed'),
      waiting: seriesOf('waiting'),
    };
  }
}

/** Adds up the instances' lines, from their ends. One that each sees whole is not added. */
export function mergeSeries(
  all: readonly Series[],
  isFleetWide: (name: string) => boolean,
): Series[] {
  const length = Math.max(0, ...all.map(({ values }) => values.length));
  const merged = new Map<string, number[]>();
  for (const { name, values } of all) {
    const sums = merged.get(name) ?? Array<number>(length).fill(0);
    const isWhole = isFleetWide(name);
    const add = (sum: number, value = 0) => (isWhole ? Math.max(sum, value) : sum + value);
    merged.set(
      name,
      sums.map((sum, index) => add(sum, values.at(index - length))),
    );
  }
  return busiest(Array.from(merged, ([name, values]) => ({ name, values })));
}

function busiest(series: readonly Series[]): Series[] {
  const sums = series.map(({ name, values }) => [name, values.reduce((a, b) => a + b, 0)] as const);
  const kept = largest(sums);
  return series.filter(({ name }) => kept.has(name)).sort((a, b) => a.name.localeCompare(b.name));
}

function largest(values: readonly (readonly [string, number])[]): Map<string, number> {
  const positive = values.filter(([, value]) => value > 0);
  return new Map(positive.sort(([, a], [, b]) => b - a).slice(0, MOST_SERIES));
}
