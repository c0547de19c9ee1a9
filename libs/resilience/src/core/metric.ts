import type { LatencyHistogram } from './policy-stats.js';
import type { Snapshot } from '../telemetry/snapshot.js';

type Labels = Readonly<Record<string, string>>;

export const HISTOGRAM_SUFFIXES = ['_bucket', '_sum', '_count'] as const;

export interface Sample {
  readonly labels: Labels;
  readonly value: number;
  readonly suffix?: (typeof HISTOGRAM_SUFFIXES)[number];
}

export interface Metric {
  readonly name: string;
  readonly type: 'counter' | 'gauge' | 'histogram';
  readonly help: string;
  readonly read: (snapshot: Snapshot) => Sample[];
}

/** A number, or a number for each value of one more label. */
type Reading = number | { readonly label: string; readonly values: Record<string, number> };

export function by(label: string, values: Record<string, number>): Reading {
  return { label, values };
}

/** Defines metrics that have a series for each of some things: each queue, say. */
export function metricsOf<Thing>(
  thingsIn: (snapshot: Snapshot) => readonly Thing[],
  labelsOf: (thing: Thing) => Labels,
) {
  const definer =
    <Value>(type: Metric['type'], toSamples: (value: Value, labels: Labels) => Sample[]) =>
    (name: string, help: string, valueOf: (thing: Thing) => Value): Metric => ({
      name: `breakwater_${name}`,
      type,
      help,
      read: (snapshot) =>
        thingsIn(snapshot).flatMap((thing) => toSamples(valueOf(thing), labelsOf(thing))),
    });
  return {
    counter: definer('counter', plainSamples),
    gauge: definer('gauge', plainSamples),
    histogram: definer('histogram', histogramSamples),
  };
}

function plainSamples(reading: Reading, labels: Labels): Sample[] {
  if (typeof reading === 'number') return [{ labels, value: reading }];
  return Object.entries(reading.values).map(([kind, value]) => ({
    labels: { ...labels, [reading.label]: kind },
    value,
  }));
}

function histogramSamples({ boundsMs, counts, sumMs }: LatencyHistogram, labels: Labels): Sample[] {
  let total = 0;
  const buckets = counts.map((count, index): Sample => {
    const boundMs = boundsMs[index];
    const le = boundMs === undefined ? '+Inf' : String(boundMs / 1000);
    return { suffix: '_bucket', labels: { ...labels, le }, value: (total += count) };
  });
  return [
    ...buckets,
    { suffix: '_sum', labels, value: sumMs / 1000 },
    { suffix: '_count', labels, value: total },
  ];
}
