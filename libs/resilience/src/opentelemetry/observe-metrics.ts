import type { BatchObservableCallback, Meter, Observable } from '@opentelemetry/api';
import { HISTOGRAM_SUFFIXES, type Metric } from '../core/metric.js';
import type { Observer } from '../nest/operations/observer.js';
import type { Snapshot } from '../telemetry/snapshot.js';

/** Reports every metric whenever the meter's provider collects. Gives a function that ends it. */
export function observeMetrics(meter: Meter, observer: Observer): () => void {
  const series = observer.metrics.map((metric) => ({
    metric,
    bySuffix: instrumentsOf(metric, meter),
  }));
  const instruments = series.flatMap(({ bySuffix }) => [...bySuffix.values()]);
  const report: BatchObservableCallback = async (result) => {
    const snapshot = await observer.snapshot();
    for (const { metric, bySuffix } of series) {
      for (const { labels, value, suffix = '' } of metric.read(snapshot)) {
        const instrument = bySuffix.get(suffix);
        if (instrument) result.observe(instrument, value, labels);
      }
    }
  };
  meter.addBatchObservableCallback(report, instruments);
  return () => {
    meter.removeBatchObservableCallback(report, instruments);
  };
}

function instrumentsOf(
  { name, type, help }: Metric<Snapshot>,
  meter: Meter,
): Map<string, Observable> {
  const options = { description: help };
  if (type === 'counter') return new Map([['', meter.createObservableCounter(name, options)]]);
  if (type === 'gauge') return new Map([['', meter.createObservableGauge(name, options)]]);
  // The API has no histogram that is read on demand. As counters, its parts would get `_total`.
  return new Map(
    HISTOGRAM_SUFFIXES.map((suffix) => [
      suffix,
      meter.createObservableUpDownCounter(name + suffix, options),
    ]),
  );
}
