import type { Server, ServerResponse } from 'node:http';
import type { AbstractHttpAdapter } from '@nestjs/core';
import { addRouteConfig, before } from '../../../internals/handlers.js';
import type { HandlerPlan, HandlerRef } from '../../handler-plan.js';
import type { Gate, Next } from '../gate.js';
import type { Request, Response } from '../messages.js';
import { hostFilterOf, isPassive, type Platform, type RequestFilter } from '../platform.js';
import { STATE } from '../request-state.js';
import {
  chosenTrustProxy,
  countMiddleware,
  furtherServers,
  moveBeforeMiddleware,
  requestHooks,
  runsMiddleware,
} from './fastify-internals.js';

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
  readonly server: object;
}

interface Reply extends Response {
  readonly request: FastifyRequest;
  hijack(): void;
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
  /** How much middleware the app had added before Nest added any. */
  private ownMiddleware: number | undefined;
  private isPassiveUpToGate: boolean | undefined;

  constructor(
    private readonly adapter: AbstractHttpAdapter,
    bodyLimit: number | undefined,
  ) {
    const app = (this.app = adapter.getInstance<FastifyApp>());
    app.addHook('onRequest', this.firstHook);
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

  mountGate(gate: Gate, routes: readonly HandlerRef[]): void {
    const { app } = this;
    this.gate = gate;
    this.unrouted = gate.planOf(undefined);
    // Nest's adapter wraps routes with parameters and loses their metadata, but passes on config.
    for (const handler of routes) addRouteConfig(handler, { [HANDLER]: handler });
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
    this.onServer((server) => {
      gate.floods.guard(server);
    });
  }

  /** Runs before the app's plugins, when the router has chosen a route. */
  private readonly firstHook: RequestHook = (request, reply, done) => {
    if (this.gate?.floods.answersByRoute(request, reply, this.sureRoute)) {
      reply.hijack();
      return;
    }
    if (this.hasNestMiddleware) request.raw[AWAITING_GATE] = reply;
    done();
  };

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

  /** A plugin's own routes have hooks of their own. */
  private readonly sureRoute = (request: FastifyRequest): HandlerPlan | undefined => {
    this.isPassiveUpToGate ??= this.checkHooks();
    return this.isPassiveUpToGate && request.server === this.app
      ? this.planFor(request)
      : undefined;
  };

  private checkHooks(): boolean {
    const hooks = requestHooks(this.app);
    const middleware = this.hasNestMiddleware ? this.ownMiddleware : countMiddleware(this.app);
    const between = hooks.slice(hooks.indexOf(this.firstHook) + 1, hooks.indexOf(this.gateHook));
    const isKnown = middleware === 0 && hooks.includes(this.gateHook);
    return isKnown && between.every((hook) => runsMiddleware(hook) || isPassive(hook));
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
      this.ownMiddleware = countMiddleware(this.app);
      // `NestFactory.create` adds that hook ahead of the app's plugins, and of our first hook.
      this.app.after(() => {
        moveBeforeMiddleware(
          this.app,
          (hook) => hook === this.firstHook || PRECEDE_GATE.includes(hook.name),
        );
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
