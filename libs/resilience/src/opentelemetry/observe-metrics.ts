import type { BatchObservableCallback, Meter } from '@opentelemetry/api';
import type { Observer } from '../nest/operations/observer.js';
import { circuitBreaker } from '../policies/circuit-breaker/circuit-breaker.kind.js';

/** Reports counters and gauges whenever the provider collects. Gives a function that ends it. */
export function observeMetrics(meter: Meter, observer: Observer): () => void {
  const series = observer.metrics
    .filter(({ type }) => type !== 'histogram')
    .map((metric) => {
      const create =
        metric.type === 'counter' ? 'createObservableCounter' : 'createObservableGauge';
      return { metric, instrument: meter[create](metric.name, { description: metric.help }) };
    });
  const instruments = series.map(({ instrument }) => instrument);
  const report: BatchObservableCallback = (result) => {
    const snapshot = observer.read();
    for (const { metric, instrument } of series) {
      for (const { labels, value } of metric.read(snapshot))
        result.observe(instrument, value, labels);
    }
  };
  meter.addBatchObservableCallback(report, instruments);
  return () => {
    meter.removeBatchObservableCallback(report, instruments);
  };
}

/** The API has no histogram that is read on demand, so each call is recorded. Repeatable. */
export function recordLatencies(meter: Meter, { runtime }: Observer): void {
  for (const policy of runtime.catalogs.of(circuitBreaker).all()) {
    const histogram = meter.createHistogram('breakwater_circuit_call_duration_seconds', {
      description: 'How long calls took.',
      unit: 's',
      advice: { explicitBucketBoundaries: policy.stats().latency.boundsMs.map((ms) => ms / 1000) },
    });
    const attributes = { circuit: policy.identity.name };
    policy.onLatency = (ms) => {
      histogram.record(ms / 1000, attributes);
    };
  }
}
