import type { Server, ServerResponse } from 'node:http';
import type { AbstractHttpAdapter } from '@nestjs/core';
import type { HandlerPlan, HandlerRef } from '../../handler-plan.js';
import { addRouteConfig, before } from '../../../internals/handlers.js';
import type { Gate, Next } from '../gate.js';
import type { Request, Response } from '../messages.js';
import { hostFilterOf, type Platform } from '../platform.js';
import { STATE } from '../request-state.js';
import { chosenTrustProxy, furtherServers } from './fastify-internals.js';

const HANDLER = Symbol('handler');
const PLAN_FOR = Symbol('planFor');
const AWAITING_GATE = Symbol('awaitingGate');

interface RouteConfig {
  [HANDLER]?: HandlerRef;
  [PLAN_FOR]?: PlanFor;
}

interface RouteOptions {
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
  decorateRequest(name: symbol, value: null): void;
  addHook(name: 'onRequest', hook: RequestHook): void;
  addHook(name: 'onRoute', hook: (route: RouteOptions) => void): void;
  addHook(name: 'onListen', hook: (done: Next) => void): void;
}

export class FastifyPlatform implements Platform {
  private readonly app: FastifyApp;
  private readonly serverListeners: ((server: Server) => void)[] = [];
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
    this.app.addHook('onListen', (done) => {
      for (const listener of this.serverListeners) furtherServers(this.app).forEach(listener);
      done();
    });
    if (bodyLimit === undefined) return;
    this.app.addHook('onRoute', (route) => {
      route.bodyLimit ??= bodyLimit;
    });
  }

  trustProxySetting(): unknown {
    return chosenTrustProxy(this.app);
  }

  onServer(listener: (server: Server) => void): void {
    listener(this.adapter.getHttpServer() as Server);
    furtherServers(this.app).forEach(listener);
    this.serverListeners.push(listener);
  }

  mountGate(gate: Gate, routes: readonly HandlerRef[]): void {
    // Nest's adapter wraps routes with parameters and loses their metadata, but passes on config.
    for (const handler of routes) addRouteConfig(handler, { [HANDLER]: handler });
    // A property that is added later would change the shape of Fastify's requests.
    this.app.decorateRequest(STATE, null);
    const unrouted = gate.planOf(undefined);
    const lookUp: PlanFor = (request) => {
      const planFor = request.routeOptions.config?.[PLAN_FOR];
      return planFor ? planFor(request) : unrouted;
    };
    /** Looking up a route is not free, so unless every one needs the gate, each has its own hook. */
    const hookFor =
      (everyRoute: boolean, planFor: PlanFor): RequestHook =>
      (request, reply, done) => {
        const hasPassed = this.hasNestMiddleware && request.raw[AWAITING_GATE] === false;
        const isDue = !hasPassed && gate.coversEveryRoute === everyRoute;
        if (isDue) gate.pass(planFor(request), request, reply, done);
        else done();
      };

    this.app.addHook('onRequest', hookFor(true, lookUp));
    this.app.addHook('onRoute', (route) => {
      const handler = route.config?.[HANDLER];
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
    before(adapter, 'createMiddlewareFactory', () => {
      if (this.hasNestMiddleware) return;
      this.hasNestMiddleware = true;
      adapter.use((raw: FastifyRequest['raw'], response: ServerResponse, next: Next) => {
        const reply = raw[AWAITING_GATE];
        if (!reply) {
          next();
          return;
        }
        pass(reply.request, reply, (error) => {
          raw[AWAITING_GATE] = false;
          // Middleware answers on the raw response.
          for (const [name, value] of Object.entries(reply.getHeaders())) {
            if (name.includes('ratelimit')) response.setHeader(name, String(value));
          }
          next(error);
        });
      });
    });
  }
}
