import type { Server } from 'node:http';
import { pathToRegexp } from 'path-to-regexp';
import type { DiscoveredHandler, HandlerRef } from '../handler-plan.js';
import { routeMetadataOf } from '../../internals/handlers.js';
import type { Gate } from './gate.js';
import type { Request } from './messages.js';

/** What differs between Express and Fastify. */
export interface Platform {
  /** The adapter's own proxy setting; `undefined` when the app has not chosen one. */
  trustProxySetting(): unknown;
  /** Called after the app's own set-up, and before Nest adds its middleware and routes. */
  mountGate(gate: Gate, routes: readonly DiscoveredHandler[]): void;
  /** Calls back with the adapter's server, and later with any other that it starts. */
  onServer(listener: (server: Server) => void): void;
}

export type RequestFilter = (request: Request) => boolean;

/** Whether a request is for a controller's `host`, as Nest decides it only after the body is read. */
export function hostFilterOf(handler: HandlerRef): RequestFilter | undefined {
  const patterns = routeMetadataOf(handler).hosts.map((host) =>
    typeof host === 'string' ? pathToRegexp(host).regexp : host,
  );
  if (patterns.length === 0) return undefined;
  return ({ hostname = '' }) => patterns.some((pattern) => hostname.search(pattern) >= 0);
}
