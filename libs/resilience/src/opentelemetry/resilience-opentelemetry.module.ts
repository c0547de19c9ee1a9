import {
  Inject,
  Logger,
  Module,
  Optional,
  type DynamicModule,
  type OnApplicationBootstrap,
  type OnApplicationShutdown,
} from '@nestjs/common';
import type { MeterProvider } from '@opentelemetry/api';
import * as v from 'valibot';
import { accepting, optionsObject, parseOptions } from '../core/option-schemas.js';
import { loadPeer } from '../core/optional-peer.js';
import { Observer, ObserverModule } from '../nest/operations/observer.js';
import { observeMetrics } from './observe-metrics.js';

export interface OpenTelemetryOptions {
  /** Where the metrics go. Default: the global provider, as it is when the app has booted. */
  meterProvider?: MeterProvider;
}

const PLACE = 'ResilienceOpenTelemetryModule';
const API = Symbol('OpenTelemetryApi');
const OPTIONS = Symbol('OpenTelemetryOptions');

const loadApi = () => loadPeer('@opentelemetry/api', PLACE, () => import('@opentelemetry/api'));

const schema = optionsObject({
  meterProvider: v.optional(
    accepting('a MeterProvider', (value) =>
      typeof (value as Partial<MeterProvider> | null)?.getMeter === 'function' ? value : undefined,
    ),
  ),
});

/** Imported as it is, it reports to the global meter provider. */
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
  ) {}

  static forRoot(options: OpenTelemetryOptions = {}): DynamicModule {
    const settings = parseOptions(schema, options, PLACE);
    const providers = [{ provide: OPTIONS, useFactory: () => settings }];
    return { module: ResilienceOpenTelemetryModule, providers };
  }

  onApplicationBootstrap(): void {
    const meter = (this.options?.meterProvider ?? this.api.metrics).getMeter('nestjs-breakwater');
    if (meter === this.api.createNoopMeter()) {
      new Logger('Resilience').warn(
        `${PLACE} exports nothing: start the OpenTelemetry SDK before the app, or give meterProvider`,
      );
    }
    this.stop = observeMetrics(meter, this.observer);
  }

  onApplicationShutdown(): void {
    this.stop?.();
  }
}
