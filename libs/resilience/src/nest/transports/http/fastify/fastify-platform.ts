import type { Server, ServerResponse } from 'node:http';
import type { AbstractHttpAdapter } from '@nestjs/core';
import { addRouteConfig, before } from '../../../internals/handlers.js';
import type { DiscoveredHandler, HandlerPlan, HandlerRef } from '../../handler-plan.js';
import type { Gate, Next } from '../gate.js';
import type { Request, Response } from '../messages.js';
import { hostFilterOf, type Platform, type RequestFilter } from '../platform.js';
import { STATE } from '../request-state.js';
import { chosenTrustProxy, furtherServers, moveBeforeMiddleware } from './fastify-internals.js';

const HANDLER = Symbol('handler');
const ROUTE = Symbol('route');
const AWAITING_GATE = Symbol('awaitingGate');
/** A refusal needs its CORS headers, and a key function may read a cookie. */
const PRECEDE_GATE = ['handleCors', 'fastifyCookieHandler'];

interface RouteConfig {
  [HANDLER]?: HandlerRef;
  [ROUTE]?: { plan: HandlerPlan; isForHost: RequestFilter | undefined };
}

interface FastifyRequest extends Request {
  readonly raw: NonNullable<Request['raw']> & { [AWAITING_GATE]?: Reply | false };
  readonly routeOptions: { config?: RouteConfig };
}

interface Reply extends Response {
  readonly request: FastifyRequest;
}

type RequestHook = (request: FastifyRequest, reply: Reply, done: Next) => void;

interface FastifyApp {
  after(callback: () => void): void;
  decorateRequest(name: symbol, value: null): void;
  addHook(name: 'onRequest', hook: RequestHook): void;
  addHook(
    name: 'onRoute',
    hook: (route: { config?: RouteConfig; bodyLimit?: number }) => void,
  ): void;
  addHook(name: 'onListen', hook: (done: Next) => void): void;
}

export class FastifyPlatform implements Platform {
  private readonly app: FastifyApp;
  private readonly serverListeners: ((server: Server) => void)[] = [];
  private gate: Gate | undefined;
  private unrouted: HandlerPlan | undefined;
  private hasNestMiddleware = false;

  constructor(
    private readonly adapter: AbstractHttpAdapter,
    bodyLimit: number | undefined,
  ) {
    const app = (this.app = adapter.getInstance<FastifyApp>());
    app.addHook('onListen', (done) => {
      for (const listener of this.serverListeners) furtherServers(app).forEach(listener);
      done();
    });
    if (bodyLimit === undefined) return;
    app.addHook('onRoute', (route) => {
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

  mountGate(gate: Gate, routes: readonly DiscoveredHandler[]): void {
    const { app } = this;
    this.gate = gate;
    this.unrouted = gate.planOf(undefined);
    // Nest's adapter wraps routes with parameters and loses their metadata, but passes on config.
    for (const route of routes) addRouteConfig(route, { [HANDLER]: route.handler });
    // A property that is added later would change the shape of Fastify's requests.
    app.decorateRequest(STATE, null);
    app.addHook('onRoute', (route) => {
      const handler = route.config?.[HANDLER];
      if (!handler) return;
      const found = { plan: gate.planOf(handler), isForHost: hostFilterOf(handler) };
      route.config = { ...route.config, [ROUTE]: found };
    });
    app.addHook('onRequest', this.gateHook);
    this.precedeNestMiddleware();
  }

  private readonly gateHook: RequestHook = (request, reply, done) => {
    const hasPassed = this.hasNestMiddleware && request.raw[AWAITING_GATE] === false;
    if (hasPassed || !this.gate?.isActive) done();
    else this.gate.pass(this.planFor(request), request, reply, done);
  };

  private planFor(request: FastifyRequest): HandlerPlan {
    const route = request.routeOptions.config?.[ROUTE];
    const isMeant = route && (!route.isForHost || route.isForHost(request));
    return isMeant ? route.plan : (this.unrouted as HandlerPlan);
  }

  /**
   * All middleware runs in one hook, ahead of ours, and Nest's may well authenticate. So an app
   * that has any gets the gate as a middleware too: after its own `use()` calls, as on Express.
   */
  private precedeNestMiddleware(): void {
    const { adapter } = this;
    before(adapter, 'createMiddlewareFactory', () => {
      if (this.hasNestMiddleware) return;
      this.hasNestMiddleware = true;
      this.app.addHook('onRequest', keepReplyForGate);
      // `NestFactory.create` adds the middleware's hook ahead of the app's plugins.
      this.app.after(() => {
        moveBeforeMiddleware(this.app, [keepReplyForGate.name, ...PRECEDE_GATE]);
      });
      adapter.use((raw: FastifyRequest['raw'], _response: ServerResponse, next: Next) => {
        const reply = raw[AWAITING_GATE];
        if (!reply) {
          next();
          return;
        }
        this.gateHook(reply.request, reply, (error) => {
          raw[AWAITING_GATE] = false;
          next(error);
        });
      });
    });
  }
}

/** Middleware gets only Node's own request, and the gate needs Fastify's. */
function keepReplyForGate(request: FastifyRequest, reply: Reply, done: Next): void {
  request.raw[AWAITING_GATE] = reply;
  done();
}
