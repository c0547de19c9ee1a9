// What the gate uses of Express 5 beyond its documented API: the router's stack, and one setting.
import type { ServerResponse } from 'node:http';
import { RequestMethod } from '@nestjs/common';
import { after } from '../../../internals/handlers.js';
import type { Next } from '../gate.js';
import type { Request } from '../messages.js';

const BODY_PARSERS = ['jsonParser', 'urlencodedParser', 'textParser', 'rawParser'];

export interface ExpressRequest extends Request {
  readonly method: string;
  readonly url: string;
  readonly path: string;
}

export type Middleware = (request: ExpressRequest, response: ServerResponse, next: Next) => unknown;

interface Layer {
  readonly name: string;
  readonly route?: {
    readonly path: unknown;
    readonly methods: Partial<Record<string, boolean>>;
  };
  match(path: string): unknown;
}

export interface ExpressApp {
  readonly router: { readonly stack: Layer[] };
  readonly settings: Record<string, unknown>;
  use(middleware: Middleware): void;
}

export interface ExpressRoute {
  readonly path: string;
  matches(path: string): boolean;
  takes(method: string): boolean;
}

export function chosenTrustProxy({ settings }: ExpressApp): unknown {
  return settings['@@symbol:trust_proxy_default'] ? undefined : settings['trust proxy'];
}

export function hasMiddleware(app: ExpressApp, name: string): boolean {
  return app.router.stack.some((layer) => layer.name === name);
}

/** Adds `middleware` after the app's own, but before any body parser. */
export function useBeforeParsers(app: ExpressApp, middleware: Middleware): void {
  const { stack } = app.router;
  const firstParser = stack.findIndex(({ name }) => BODY_PARSERS.includes(name));
  const position = firstParser < 0 ? stack.length : firstParser;
  // An app that set up a parser before CORS would otherwise refuse with no CORS headers.
  const laterCors = stack.findIndex(({ name }, at) => at > position && name === 'corsMiddleware');
  const moved = laterCors < 0 ? [] : stack.splice(laterCors, 1);
  app.use(middleware);
  stack.splice(position, 0, ...moved, stack.pop() as Layer);
}

/**
 * Hears of each route that Nest adds, in the router's own order. `handle` is the function that Nest
 * gave its adapter: the one in the router may be a tracing agent's wrapper, which has no metadata.
 */
export function onRoute(
  adapter: object,
  app: ExpressApp,
  listener: (route: ExpressRoute, handle: object) => void,
): void {
  const verbs = Object.keys(RequestMethod).map((name) => name.toLowerCase());
  for (const verb of verbs.filter((name) => name in adapter)) {
    after(adapter, verb, (_path: unknown, handle: unknown) => {
      const route = routeOf(app.router.stack.at(-1));
      if (route && typeof handle === 'function') listener(route, handle);
    });
  }
}

function routeOf(layer: Layer | undefined): ExpressRoute | undefined {
  if (!layer?.route) return undefined;
  const methods = new Set(Object.keys(layer.route.methods).map((name) => name.toUpperCase()));
  if (methods.has('GET')) methods.add('HEAD');
  return {
    path: String(layer.route.path),
    matches: (path) => Boolean(layer.match(path)),
    takes: (method) => methods.has(method) || methods.has('_ALL'),
  };
}
