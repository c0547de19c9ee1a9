import type { ServerResponse } from 'node:http';
import type { Request } from '../messages.js';
import type { Next } from '../platform.js';

// The parts of Express 5's application and router that the gate reads.

export interface ExpressRequest extends Request {
  readonly path: string;
}

export type Middleware = (request: ExpressRequest, response: ServerResponse, next: Next) => void;

export interface Layer {
  readonly name: string;
  handle: Middleware;
  /** Calls `handle`, and passes on what it throws. */
  readonly handleRequest: Middleware;
  readonly route?: Route;
  match(path: string): unknown;
}

export interface Route {
  readonly path: unknown;
  readonly methods: Partial<Record<string, boolean>>;
  readonly stack: readonly Layer[];
}

export interface ExpressApp {
  readonly router: { readonly stack: Layer[] };
  readonly settings: Record<string, unknown>;
  /** The prototype that Express gives each request. */
  readonly request: object;
  handle: (request: ExpressRequest, response: ServerResponse, done?: Next) => void;
  use(middleware: Middleware): void;
}
