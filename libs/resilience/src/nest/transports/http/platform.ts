import type { Server } from 'node:http';
import { pathToRegexp } from 'path-to-regexp';
import type { HandlerRef } from '../handler-plan.js';
import { routeMetadataOf } from '../../internals/handlers.js';
import type { Gate } from './gate.js';
import type { Request } from './messages.js';

/** What differs between Express and Fastify. */
export interface Platform {
  /** The adapter's own proxy setting; `undefined` when the app has not chosen one. */
  trustProxySetting(): unknown;
  /** Called after the app's own set-up, and before Nest adds its middleware and routes. */
  mountGate(gate: Gate, routes: readonly HandlerRef[]): void;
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

/**
 * Middleware and hooks that neither serve a request nor change its URL or headers, whatever those
 * are, but for CORS's answer to `OPTIONS`. A name alone could be the app's own, so each is known by
 * its source. One that changes, or is wrapped, only makes a flood of new URLs cost more.
 */
const PASSIVE = [
  // helmet, cors, cookie-parser and pino-http
  /^function helmetMiddleware\(.*middlewareFunctions\[/s,
  /^function corsMiddleware\(req, res, next\) {\s*optionsCallback\(/,
  /^function cookieParser .*req\.signedCookies = signedCookies\(/s,
  /^\(req, res, next\) => {\s*return loggingMiddleware\(logger, req, res, next\)\s*}$/,
  // @fastify/helmet, @fastify/cors and @fastify/cookie
  /^(async )?function helmet(ConfigureReply|ApplyHeaders) .*routeOptions\.config/s,
  /^function handleCors .*(addCorsHeadersHandler|OptionsCallbackDelegator)\(/s,
  /^function fastifyCookieHandler .*parseCookies\(/s,
  // Nest's adapters: their hooks for tracing, and `forceCloseConnections`
  /^\(req, res, next\) => {\s*if \(this\.onResponseHook\)/,
  /^\(request, _reply, done\) => {.*track\(socket\);\s*}\s*done\(\);\s*}$/s,
];

export function isPassive(middleware: object): boolean {
  const source = Function.prototype.toString.call(middleware);
  return PASSIVE.some((pattern) => pattern.test(source));
}
