import {
  Inject,
  Logger,
  Module,
  type DynamicModule,
  type OnApplicationBootstrap,
  type OnApplicationShutdown,
} from '@nestjs/common';
import type {
  MeterProvider,
  TracerProvider,
  BatchObservableCallback,
  Meter,
} from '@opentelemetry/api';
import * as v from 'valibot';
import { accepting, optionsObject, parseOptions } from '../core/option-schemas.js';
import { loadOwnPeer } from '../core/optional-peer.js';
import { Observer, ObserverModule } from '../nest/operations/observer.js';
import { circuitBreaker } from '../policies/circuit-breaker/circuit-breaker.kind.js';
import { SpanTracer } from './span-tracer.js';

export interface OpenTelemetryOptions {
  /** Where the metrics go. Default: the global provider, as it is when the app has booted. */
  meterProvider?: MeterProvider;
  /** Where the spans of jobs go. Default: the global provider. */
  tracerProvider?: TracerProvider;
}

const PLACE = 'ResilienceOpenTelemetryModule';
const SCOPE = 'nestjs-breakwater';
const API = Symbol('OpenTelemetryApi');
const OPTIONS = Symbol('OpenTelemetryOptions');

const loadApi = () => loadOwnPeer('@opentelemetry/api', PLACE, import('@opentelemetry/api'));

const provider = (type: string, method: string) =>
  v.optional(accepting(`a ${type}`, (value) => (method in Object(value) ? value : undefined)));

const schema = optionsObject({
  meterProvider: provider('MeterProvider', 'getMeter'),
  tracerProvider: provider('TracerProvider', 'getTracer'),
});

/**
 * Sends metrics to OpenTelemetry, and adds waits, retries and refusals to the active span.
 * Imported as it is, it uses the global providers.
 *
 * @example
 * ```ts
 * @Module({ imports: [ResilienceModule.forRoot(), ResilienceOpenTelemetryModule] })
 * export class AppModule {}
 * ```
 */
@Module({
  imports: [ObserverModule],
  providers: [
    { provide: API, useFactory: loadApi },
    { provide: OPTIONS, useValue: {} },
  ],
})
export class ResilienceOpenTelemetryModule
  implements OnApplicationBootstrap, OnApplicationShutdown
{
  private stop: (() => void) | undefined;

  /** @internal */
  constructor(
    @Inject(Observer) private readonly observer: Observer,
    @Inject(API) private readonly api: Awaited<ReturnType<typeof loadApi>>,
    @Inject(OPTIONS) private readonly options: OpenTelemetryOptions,
  ) {
    const tracer = (options.tracerProvider ?? api.trace).getTracer(SCOPE);
    observer.runtime.environment.tracer = new SpanTracer(api, tracer);
  }

  static forRoot(options: OpenTelemetryOptions = {}): DynamicModule {
    const settings = parseOptions(schema, options, PLACE);
    const providers = [{ provide: OPTIONS, useFactory: () => settings }];
    return { module: ResilienceOpenTelemetryModule, providers };
  }

  onApplicationBootstrap(): void {
    const meter = (this.options.meterProvider ?? this.api.metrics).getMeter(SCOPE);
    if (meter === this.api.createNoopMeter()) {
      new Logger('Resilience').warn(
        `${PLACE} exports no metrics: start the OpenTelemetry SDK before the app, or give meterProvider`,
      );
    }
    this.stop = observeMetrics(meter, this.observer);
    const record = (): void => {
      recordLatencies(meter, this.observer);
    };
    record();
    // It comes again when a lazy module has brought more circuits.
    this.observer.runtime.environment.add({ startWork: record });
  }

  onApplicationShutdown(): void {
    this.stop?.();
  }
}

/** Reports counters and gauges whenever the provider collects. Gives a function that ends it. */
function observeMetrics(meter: Meter, observer: Observer): () => void {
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
function recordLatencies(meter: Meter, { runtime }: Observer): void {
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
