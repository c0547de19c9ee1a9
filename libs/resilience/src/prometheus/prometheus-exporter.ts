import type { OnApplicationBootstrap, OnApplicationShutdown } from '@nestjs/common';
import type { Metric as PromMetric, Registry } from 'prom-client';
import { ResilienceConfigError } from '../core/config-error.js';
import type { Metric } from '../core/metric.js';
import type { Observer } from '../nest/operations/observer.js';
import type { Content, ContentSource } from '../nest/operations/route-controller.js';
import type { Snapshot } from '../telemetry/snapshot.js';

export const PLACE = 'ResiliencePrometheusModule';

/** Keeps the metrics in a registry for as long as the application runs. */
export class PrometheusExporter
  implements ContentSource, OnApplicationBootstrap, OnApplicationShutdown
{
  private readonly registered: string[] = [];

  constructor(
    private readonly observer: Observer,
    private readonly registry: Registry,
  ) {}

  onApplicationBootstrap(): void {
    const taken = this.observer.metrics.find(({ name }) => this.registry.getSingleMetric(name));
    if (taken) {
      const cause = `the registry already has ${taken.name}. Give each application its own`;
      throw new ResilienceConfigError(PLACE, cause);
    }
    for (const metric of this.observer.metrics) {
      this.registry.registerMetric(this.collectorOf(metric));
      this.registered.push(metric.name);
    }
  }

  onApplicationShutdown(): void {
    for (const name of this.registered.splice(0)) this.registry.removeSingleMetric(name);
  }

  async contentFor(): Promise<Content> {
    const headers = { 'content-type': this.registry.contentType };
    return { headers, body: await this.registry.metrics() };
  }

  /** prom-client's own classes count for themselves: its histogram cannot be given totals. */
  private collectorOf(metric: Metric<Snapshot>): PromMetric {
    const { name, type, help } = metric;
    const collector = {
      name,
      type,
      help,
      aggregator: type === 'gauge' ? 'max' : 'sum',
      reset: () => undefined,
      get: async (): Promise<object> => {
        // An OpenMetrics registry renames a counter, so the name is read each time.
        const { name, aggregator } = collector;
        const values = metric
          .read(await this.observer.snapshot())
          .map(({ labels, value, suffix }) => ({
            labels,
            value,
            ...(suffix && { metricName: name + suffix }),
          }));
        return { name, type, help, aggregator, values };
      },
    };
    return collector as unknown as PromMetric;
  }
}
