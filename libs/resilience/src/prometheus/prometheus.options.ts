import type { Registry, RegistryContentType } from 'prom-client';
import type { RouteAccessOptions } from '../nest/operations/route.options.js';

export interface PrometheusOptions extends RouteAccessOptions {
  /** The route, or `false` when the app serves its `registry` itself. Default: `'metrics'`. */
  path?: string | false;
  /** Where the metrics are registered. The route serves all of it. Default: a new one. */
  registry?: Registry<RegistryContentType>;
}
