import type { IncomingMessage, Server } from 'node:http';
import { VersioningType, type VersioningOptions } from '@nestjs/common';
import type { AbstractHttpAdapter, ApplicationConfig } from '@nestjs/core';
import { before, routeMetadataOf } from '../../../internals/handlers.js';
import { handlerRefOf, type HandlerPlan, type HandlerRef } from '../../handler-plan.js';
import type { Gate } from '../gate.js';
import { hostFilterOf, isPassive, type Platform, type RequestFilter } from '../platform.js';
import { RequestState } from '../request-state.js';
import {
  chosenTrustProxy,
  hasMiddleware,
  layersBefore,
  routesOf,
  useBeforeParsers,
  type ExpressApp,
  type ExpressRequest,
  type ExpressRoute,
  type Layer,
  type Middleware,
} from './express-internals.js';

interface ExpressAdapter extends AbstractHttpAdapter {
  useBodyParser(type: string, rawBody: boolean | undefined, options: object): void;
}

interface Entry {
  readonly route: ExpressRoute;
  readonly filters: readonly RequestFilter[];
  readonly plan: HandlerPlan;
}

type Version = Parameters<AbstractHttpAdapter['applyVersionFilter']>[1];

/** A first segment with no pattern in it. */
const PLAIN_START = /^\/([\w-]+)(?:\/|$)/;

export class ExpressPlatform implements Platform {
  private readonly app: ExpressApp;

  constructor(
    private readonly adapter: AbstractHttpAdapter,
    bodyLimit: number | undefined,
    private readonly config: ApplicationConfig,
  ) {
    this.app = adapter.getInstance<ExpressApp>();
    if (bodyLimit !== undefined) this.sizeDefaultParsers(bodyLimit);
  }

  trustProxySetting(): unknown {
    return chosenTrustProxy(this.app);
  }

  mountGate(gate: Gate): void {
    const { app, adapter } = this;
    const versioning = this.config.getVersioning();
    // Routes are registered after the gate is mounted, so these wait for a request.
    let table: RouteTable | undefined;
    let unknownLayers: Layer[] | undefined;
    const breakwaterGate: Middleware = (request, response, next) => {
      if (!gate.isActive) {
        next();
        return;
      }
      table ??= new RouteTable(routesOf(app), gate, adapter, versioning);
      gate.pass(table.planFor(request), request, response, next);
    };
    useBeforeParsers(app, breakwaterGate);

    const sureRoute = ({ method, url, headers, socket }: IncomingMessage) => {
      unknownLayers ??= layersBefore(app, breakwaterGate).filter((one) => !isPassive(one.handle));
      // Express's getters work on this, and Node's own request stays quick.
      const request = Object.create(app.request) as ExpressRequest;
      Object.assign(request, { method, url, headers, socket });
      return table?.surePlanFor(request, unknownLayers);
    };
    const server = adapter.getHttpServer() as Server;
    // Another listener or Nest's request hook may serve paths, and an extractor may need middleware.
    const isSure =
      server.listeners('request').every((listener) => listener === (app as object)) &&
      !Reflect.get(adapter, 'onRequestHook') &&
      versioning?.type !== VersioningType.CUSTOM;
    gate.floods.guard(server, isSure ? sureRoute : undefined);
  }

  onServer(listener: (server: Server) => void): void {
    listener(this.adapter.getHttpServer() as Server);
  }

  /** Nest's default parsers stop at 100 kB, which would overrule a larger `bodyLimit`. */
  private sizeDefaultParsers(limit: number): void {
    const adapter = this.adapter as ExpressAdapter;
    before(adapter, 'registerParserMiddleware', (_prefix?: string, rawBody?: boolean) => {
      if (!hasMiddleware(this.app, 'jsonParser')) adapter.useBodyParser('json', rawBody, { limit });
      if (!hasMiddleware(this.app, 'urlencodedParser')) {
        adapter.useBodyParser('urlencoded', rawBody, { limit, extended: true });
      }
    });
  }
}

/**
 * Tells which handler Express will reach, before it has got there. It asks the router's own
 * layers in the router's own order, so the two cannot disagree about a path.
 */
class RouteTable {
  /** For each declared path that has been asked for, the routes that it can reach. */
  private readonly byLiteralPath = new Map<unknown, Entry[] | undefined>();
  private readonly byFirstSegment = new Map<string, Entry[]>();
  private readonly anyFirstSegment: Entry[] = [];
  private readonly unrouted: HandlerPlan;

  constructor(
    routes: readonly ExpressRoute[],
    gate: Gate,
    private readonly adapter: AbstractHttpAdapter,
    private readonly versioning: VersioningOptions | undefined,
  ) {
    this.unrouted = gate.planOf(undefined);
    for (const route of routes) {
      const handler = handlerRefOf(route.handle);
      if (!handler) continue;
      const filters = [this.versionFilterOf(handler), hostFilterOf(handler)].filter(
        (filter) => filter !== undefined,
      );
      const entry = { route, filters, plan: gate.planOf(handler) };
      this.add(route.path, entry);
      if (entry.plan.rules.all.length > 0) route.replaceHandle(catchingRewrites(entry, gate));
    }
  }

  planFor(request: ExpressRequest): HandlerPlan {
    const { method, url } = request;
    try {
      // A URL that is a declared path need not be parsed.
      const entries = this.byLiteralPath.get(url) ?? this.matching(request.path);
      for (const { route, filters, plan } of entries) {
        if (route.takes(method) && passes(request, filters)) return plan;
      }
    } catch {
      // A malformed path or a failing version extractor: the router meets it too, and answers.
    }
    return this.unrouted;
  }

  /** Nothing, if one of `layers` would see the request first. */
  surePlanFor(request: ExpressRequest, layers: readonly Layer[]): HandlerPlan | undefined {
    try {
      return layers.some((layer) => layer.match(request.path)) ? undefined : this.planFor(request);
    } catch {
      return undefined;
    }
  }

  private add(path: string, entry: Entry): void {
    this.byLiteralPath.set(path, undefined);
    const segment = firstSegment(path);
    if (segment === undefined) {
      for (const list of [this.anyFirstSegment, ...this.byFirstSegment.values()]) list.push(entry);
      return;
    }
    const list = this.byFirstSegment.get(segment) ?? [...this.anyFirstSegment];
    this.byFirstSegment.set(segment, list);
    list.push(entry);
  }

  private matching(path: string): readonly Entry[] {
    const known = this.byLiteralPath.get(path);
    if (known) return known;
    const candidates = this.byFirstSegment.get(firstSegment(path) ?? '') ?? this.anyFirstSegment;
    const matches = candidates.filter(({ route }) => route.matches(path));
    if (this.byLiteralPath.has(path)) this.byLiteralPath.set(path, matches);
    return matches;
  }

  private versionFilterOf(handler: HandlerRef): RequestFilter | undefined {
    if (!this.versioning) return undefined;
    const version = (routeMetadataOf(handler).version ?? this.versioning.defaultVersion) as
      Version | undefined;
    if (!version) return undefined;
    const route = this.adapter.applyVersionFilter(() => true, version, this.versioning);
    return (request) => (route(request, undefined, () => false) as unknown) === true;
  }
}

/** Middleware after the gate may send a request to another route, whose rules must hold too. */
function catchingRewrites({ route: { handle }, filters, plan }: Entry, gate: Gate): Middleware {
  return (request, response, next) => {
    if (RequestState.of(request)?.plan === plan || !passes(request, filters)) {
      return handle(request, response, next);
    }
    gate.passRewritten(plan, request, response, (error) => {
      if (error) next(error);
      else Promise.resolve(handle(request, response, next)).catch(next);
    });
    return undefined;
  };
}

function passes(request: ExpressRequest, filters: readonly RequestFilter[]): boolean {
  for (const accepts of filters) if (!accepts(request)) return false;
  return true;
}

function firstSegment(path: string): string | undefined {
  return PLAIN_START.exec(path)?.[1]?.toLowerCase();
}
