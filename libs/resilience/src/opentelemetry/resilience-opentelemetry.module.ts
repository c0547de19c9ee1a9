import {
  Inject,
  Logger,
  Module,
  Optional,
  type DynamicModule,
  type OnApplicationBootstrap,
  type OnApplicationShutdown,
} from '@nestjs/common';
import type { MeterProvider, TracerProvider } from '@opentelemetry/api';
import * as v from 'valibot';
import { accepting, optionsObject, parseOptions } from '../core/option-schemas.js';
import { loadPeer } from '../core/optional-peer.js';
import { Observer, ObserverModule } from '../nest/operations/observer.js';
import { observeMetrics, recordLatencies } from './observe-metrics.js';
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

const loadApi = () => loadPeer('@opentelemetry/api', PLACE, () => import('@opentelemetry/api'));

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
@Module({ imports: [ObserverModule], providers: [{ provide: API, useFactory: loadApi }] })
export class ResilienceOpenTelemetryModule
  implements OnApplicationBootstrap, OnApplicationShutdown
{
  private stop: (() => void) | undefined;

  /** @internal */
  constructor(
    @Inject(Observer) private readonly observer: Observer,
    @Inject(API) private readonly api: Awaited<ReturnType<typeof loadApi>>,
    @Optional() @Inject(OPTIONS) private readonly options?: OpenTelemetryOptions,
  ) {
    const tracer = (options?.tracerProvider ?? api.trace).getTracer(SCOPE);
    observer.runtime.environment.tracer = new SpanTracer(api, tracer);
  }

  static forRoot(options: OpenTelemetryOptions = {}): DynamicModule {
    const settings = parseOptions(schema, options, PLACE);
    const providers = [{ provide: OPTIONS, useFactory: () => settings }];
    return { module: ResilienceOpenTelemetryModule, providers };
  }

  onApplicationBootstrap(): void {
    const meter = (this.options?.meterProvider ?? this.api.metrics).getMeter(SCOPE);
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
