export interface LatencyHistogram {
  /** Upper bounds, rising. */
  boundsMs: readonly number[];
  /** Calls in each bucket alone. One longer than `boundsMs`: the last has no upper bound. */
  counts: readonly number[];
  sumMs: number;
}

type Labels = Readonly<Record<string, string>>;

export const HISTOGRAM_SUFFIXES = ['_bucket', '_sum', '_count'] as const;

export interface Sample {
  readonly labels: Labels;
  readonly value: number;
  readonly suffix?: (typeof HISTOGRAM_SUFFIXES)[number];
}

/** Policies keep plain numbers and exporters read them on demand, so metrics add nothing to a call. */
export interface Metric<Source> {
  readonly name: string;
  readonly type: 'counter' | 'gauge' | 'histogram';
  readonly help: string;
  read(source: Source): Sample[];
}

/** A number, or a number for each value of one more label. */
type Reading = number | { readonly label: string; readonly values: Record<string, number> };

export function by(label: string, values: Record<string, number>): Reading {
  return { label, values };
}

/** Defines metrics that have a series for each of some things: each queue, say. */
export function metricsOf<Thing>(labelsOf: (thing: Thing) => Labels) {
  const definer =
    <Value>(type: Metric<never>['type'], toSamples: (value: Value, labels: Labels) => Sample[]) =>
    (name: string, help: string, valueOf: (thing: Thing) => Value): Metric<readonly Thing[]> => ({
      name: `breakwater_${name}`,
      type,
      help,
      read: (things) => things.flatMap((thing) => toSamples(valueOf(thing), labelsOf(thing))),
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
