import type { Server } from 'node:http';
import type { VersioningOptions } from '@nestjs/common';
import type { AbstractHttpAdapter, ApplicationConfig } from '@nestjs/core';
import { before, routeMetadataOf } from '../../../internals/handlers.js';
import { handlerRefOf, type HandlerPlan, type HandlerRef } from '../../handler-plan.js';
import type { Gate } from '../gate.js';
import { hostFilterOf, type Platform, type RequestFilter } from '../platform.js';
import {
  chosenTrustProxy,
  hasMiddleware,
  onRoute,
  useBeforeParsers,
  type ExpressApp,
  type ExpressRequest,
  type ExpressRoute,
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
    const table = new RouteTable(gate.planOf, adapter, this.config.getVersioning());
    onRoute(adapter, app, (route, handle) => {
      const handler = handlerRefOf(handle);
      if (handler) table.add(route, handler);
    });
    useBeforeParsers(app, function breakwaterGate(request, response, next) {
      if (gate.isActive) gate.pass(table.planFor(request), request, response, next);
      else next();
    });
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
    private readonly planOf: Gate['planOf'],
    private readonly adapter: AbstractHttpAdapter,
    private readonly versioning: VersioningOptions | undefined,
  ) {
    this.unrouted = planOf(undefined);
  }

  add(route: ExpressRoute, handler: HandlerRef): void {
    const filters = [this.versionFilterOf(handler), hostFilterOf(handler)].filter(
      (filter) => filter !== undefined,
    );
    const entry = { route, filters, plan: this.planOf(handler) };
    this.byLiteralPath.set(route.path, undefined);
    const segment = firstSegment(route.path);
    if (segment === undefined) {
      for (const list of [this.anyFirstSegment, ...this.byFirstSegment.values()]) list.push(entry);
      return;
    }
    const list = this.byFirstSegment.get(segment) ?? [...this.anyFirstSegment];
    this.byFirstSegment.set(segment, list);
    list.push(entry);
  }

  planFor(request: ExpressRequest): HandlerPlan {
    const { method, url } = request;
    try {
      // A URL that is a declared path need not be parsed.
      const entries = this.byLiteralPath.get(url) ?? this.matching(request.path);
      for (const { route, filters, plan } of entries) {
        if (route.takes(method) && filters.every((accepts) => accepts(request))) return plan;
      }
    } catch {
      // A malformed path or a failing version extractor: the router meets it too, and answers.
    }
    return this.unrouted;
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

function firstSegment(path: string): string | undefined {
  return PLAIN_START.exec(path)?.[1]?.toLowerCase();
}
