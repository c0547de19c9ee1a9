import type { AbstractHttpAdapter } from '@nestjs/core';
import { handlerRefOf, methodOf, type HandlerPlan, type HandlerRef } from '../../handler-plan.js';
import { hostFilterOf } from '../host-filter.js';
import type { Request, Response } from '../messages.js';
import type { Gate, Next, Platform } from '../platform.js';

const ROUTE_CONFIG_METADATA = '__fastify_route_config__';
const HANDLER = Symbol('handler');
const PLAN_FOR = Symbol('planFor');
const AWAITING_GATE = Symbol('awaitingGate');

interface RouteConfig {
  [HANDLER]?: HandlerRef;
  [PLAN_FOR]?: PlanFor;
}

interface RouteOptions {
  handler: object;
  config?: RouteConfig;
  bodyLimit?: number;
  onRequest?: RequestHook | RequestHook[];
}

interface FastifyRequest extends Request {
  readonly raw: NonNullable<Request['raw']> & { [AWAITING_GATE]?: Reply | false };
  readonly routeOptions: { config?: RouteConfig };
}

interface Reply extends Response {
  readonly request: FastifyRequest;
}

type PlanFor = (request: FastifyRequest) => HandlerPlan;
type RequestHook = (request: FastifyRequest, reply: Reply, done: Next) => void;

interface FastifyApp {
  addHook(name: 'onRequest', hook: RequestHook): void;
  addHook(name: 'onRoute', hook: (route: RouteOptions) => void): void;
}

/** Nest's adapter wraps routes with parameters and loses their metadata, but passes on config. */
export function markForFastify(handler: HandlerRef): void {
  const method = methodOf(handler);
  const config = Reflect.getMetadata(ROUTE_CONFIG_METADATA, method) as object | undefined;
  Reflect.defineMetadata(ROUTE_CONFIG_METADATA, { ...config, [HANDLER]: handler }, method);
}

export class FastifyPlatform implements Platform {
  private readonly app: FastifyApp;
  private hasNestMiddleware = false;

  constructor(
    private readonly adapter: AbstractHttpAdapter,
    bodyLimit: number | undefined,
  ) {
    this.app = adapter.getInstance<FastifyApp>();
    this.app.addHook('onRequest', (request, reply, done) => {
      if (this.hasNestMiddleware) request.raw[AWAITING_GATE] = reply;
      done();
    });
    if (bodyLimit === undefined) return;
    this.app.addHook('onRoute', (route) => {
      route.bodyLimit ??= bodyLimit;
    });
  }

  trustProxySetting(): unknown {
    // Fastify leaves this one out of `initialConfig`.
    const options = Object.getOwnPropertySymbols(this.app).find(
      ({ description }) => description === 'fastify.options',
    );
    return options && (Reflect.get(this.app, options) as { trustProxy?: unknown }).trustProxy;
  }

  mountGate(gate: Gate): void {
    const unrouted = gate.planOf(undefined);
    const lookUp: PlanFor = (request) => {
      const planFor = request.routeOptions.config?.[PLAN_FOR];
      return planFor ? planFor(request) : unrouted;
    };
    /** Looking up a route is not free, so unless every one needs the gate, each has its own hook. */
    const hookFor =
      (everyRoute: boolean, planFor: PlanFor): RequestHook =>
      (request, reply, done) => {
        const isDue = gate.coversEveryRoute === everyRoute && request.raw[AWAITING_GATE] !== false;
        if (isDue) gate.pass(planFor(request), request, reply, done);
        else done();
      };

    this.app.addHook('onRequest', hookFor(true, lookUp));
    this.app.addHook('onRoute', (route) => {
      const handler = route.config?.[HANDLER] ?? handlerRefOf(route.handler);
      if (!handler) return;
      const plan = gate.planOf(handler);
      const isForHost = hostFilterOf(handler);
      const planFor: PlanFor = (request) => (!isForHost || isForHost(request) ? plan : unrouted);
      route.config = { ...route.config, [PLAN_FOR]: planFor };
      if (plan.rules.all.length > 0)
        route.onRequest = [hookFor(false, planFor), route.onRequest ?? []].flat();
    });
    this.precedeNestMiddleware((request, reply, done) => {
      gate.pass(lookUp(request), request, reply, done);
    });
  }

  /**
   * All middleware runs in one hook, ahead of ours, and Nest's may well authenticate. So an app
   * that has any gets the gate as a middleware too: after its own `use()` calls, as on Express.
   */
  private precedeNestMiddleware(pass: RequestHook): void {
    const { adapter } = this;
    const createFactory = adapter.createMiddlewareFactory.bind(adapter);
    adapter.createMiddlewareFactory = (method) => {
      if (!this.hasNestMiddleware) {
        this.hasNestMiddleware = true;
        adapter.use((raw: FastifyRequest['raw'], _response: unknown, next: Next) => {
          const reply = raw[AWAITING_GATE];
          if (!reply) {
            next();
            return;
          }
          pass(reply.request, reply, (error) => {
            raw[AWAITING_GATE] = false;
            next(error);
          });
        });
      }
      return createFactory(method);
    };
  }
}
