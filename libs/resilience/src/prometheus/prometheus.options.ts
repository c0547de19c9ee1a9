import type { Registry, RegistryContentType } from 'prom-client';
import * as v from 'valibot';
import { accepting, optionsObject, readFlag } from '../core/option-schemas.js';
import {
  readPath,
  routeAccessSchemas,
  type RouteAccessOptions,
} from '../nest/operations/route.options.js';

export interface PrometheusOptions extends RouteAccessOptions {
  /** The route, or `false` when the app serves its `registry` itself. Default: `'metrics'`. */
  path?: string | false;
  /** Where the metrics are registered. The route serves all of it. Default: a new one. */
  registry?: Registry<RegistryContentType>;
}

const path = accepting("a path such as 'metrics', or false", (value) =>
  readFlag(value) === false ? false : readPath(value),
);

const registry = accepting('a prom-client Registry', (value) =>
  typeof (value as Partial<Registry> | null)?.registerMetric === 'function'
    ? (value as Registry)
    : undefined,
);

export const prometheusSchema = v.pipe(
  optionsObject({
    path: v.optional(path, 'metrics'),
    registry: v.optional(registry),
    ...routeAccessSchemas,
  }),
  v.check(
    ({ path, registry }) => path !== false || registry !== undefined,
    'path: false needs a registry, or nothing could read the metrics',
  ),
  v.check(
    ({ path, guard, decorators }) => path !== false || guard.length + decorators.length === 0,
    'guard and decorators need a route, but path is false',
  ),
);
