import { Module, type DynamicModule, type ModuleMetadata } from '@nestjs/common';
import { parseOptions } from '../core/option-schemas.js';
import { loadOwnPeer } from '../core/optional-peer.js';
import { Observer, ObserverModule } from '../nest/operations/observer.js';
import { routeController } from '../nest/operations/route-controller.js';
import { PLACE, PrometheusExporter } from './prometheus-exporter.js';
import { prometheusSchema, type PrometheusOptions } from './prometheus.options.js';

function metadataFor(options: PrometheusOptions): ModuleMetadata {
  const { path, registry, imports, ...access } = parseOptions(prometheusSchema, options, PLACE);
  const createExporter = async (observer: Observer) => {
    const { Registry } = await loadOwnPeer('prom-client', PLACE, import('prom-client'));
    return new PrometheusExporter(observer, registry ?? new Registry());
  };
  return {
    imports: [ObserverModule, ...imports],
    providers: [{ provide: PrometheusExporter, useFactory: createExporter, inject: [Observer] }],
    controllers: path === false ? [] : [routeController({ path, ...access }, PrometheusExporter)],
  };
}

/** Nest adds a dynamic module's metadata to its class's, which would keep the default route. */
@Module({})
class ConfiguredPrometheusModule {}

/**
 * Imported as it is, it serves `GET /metrics`.
 *
 * @example
 * ```ts
 * @Module({ imports: [ResiliencePrometheusModule.forRoot({ guard: ScraperGuard })] })
 * export class MetricsModule {}
 * ```
 */
@Module(metadataFor({}))
export class ResiliencePrometheusModule {
  static forRoot(options: PrometheusOptions = {}): DynamicModule {
    return { module: ConfiguredPrometheusModule, ...metadataFor(options) };
  }
}
