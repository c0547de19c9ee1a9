// What the gate uses of Express 5 beyond its documented API: the router's stack, and one setting.
import type { ServerResponse } from 'node:http';
import type { Next } from '../gate.js';
import type { Request } from '../messages.js';

const BODY_PARSERS = ['jsonParser', 'urlencodedParser', 'textParser', 'rawParser'];

export interface ExpressRequest extends Request {
  readonly method: string;
  readonly url: string;
  readonly path: string;
}

export type Middleware = (request: ExpressRequest, response: ServerResponse, next: Next) => unknown;

export interface Layer {
  readonly name: string;
  handle: Middleware;
  readonly route?: {
    readonly path: unknown;
    readonly methods: Partial<Record<string, boolean>>;
    readonly stack: readonly Layer[];
  };
  match(path: string): unknown;
}

export interface ExpressApp {
  readonly router: { readonly stack: Layer[] };
  readonly request: object;
  readonly settings: Record<string, unknown>;
  use(middleware: Middleware): void;
}

export interface ExpressRoute {
  readonly path: string;
  readonly handle: Middleware;
  replaceHandle(handle: Middleware): void;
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

/** The middleware and routes that a request meets before `middleware`. */
export function layersBefore(app: ExpressApp, middleware: Middleware): Layer[] {
  const { stack } = app.router;
  const position = stack.findLastIndex(({ name }) => name === middleware.name);
  return stack.slice(0, position);
}

/** In the router's own order. */
export function routesOf(app: ExpressApp): ExpressRoute[] {
  return app.router.stack.flatMap((layer) => {
    const { route } = layer;
    const first = route?.stack[0];
    if (!first) return [];
    const methods = new Set(Object.keys(route.methods).map((name) => name.toUpperCase()));
    if (methods.has('GET')) methods.add('HEAD');
    const takes = methods.has('_ALL') ? () => true : (method: string) => methods.has(method);
    const matches = (path: string): boolean => Boolean(layer.match(path));
    const replaceHandle = (handle: Middleware): void => {
      first.handle = handle;
    };
    return [{ path: String(route.path), handle: first.handle, replaceHandle, matches, takes }];
  });
}
