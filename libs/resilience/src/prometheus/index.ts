export type { PrometheusOptions } from './prometheus.options.js';
export { ResiliencePrometheusModule } from './resilience-prometheus.module.js';
