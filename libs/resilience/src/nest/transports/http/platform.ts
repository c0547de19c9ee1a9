import type { HandlerPlan, HandlerRef } from '../handler-plan.js';
import type { Request, Response } from './messages.js';

/** What a platform runs for each request, before the body is read. */
export interface Gate {
  /** Whether any request can be refused at present. */
  readonly isActive: boolean;
  /** Whether that goes for routes with no rule of their own, too. */
  readonly coversEveryRoute: boolean;
  /** The plan of a handler, or with no handler of a path that Nest does not route. */
  planOf(handler: HandlerRef | undefined): HandlerPlan;
  pass(plan: HandlerPlan, request: Request, response: Response, next: Next): void;
}

export type Next = (error?: unknown) => void;

/** How the gate gets into Express or Fastify. */
export interface Platform {
  /** The adapter's own proxy setting; `undefined` when the app has not chosen one. */
  trustProxySetting(): unknown;
  /** Called after the app's own set-up, and before Nest adds its middleware and routes. */
  mountGate(gate: Gate): void;
}
