import type { VersioningOptions } from '@nestjs/common';
import { VERSION_METADATA } from '@nestjs/common/constants.js';
import type { AbstractHttpAdapter } from '@nestjs/core';
import { POINT } from '../../../../policies/rate-limit/rules/staged-rules.js';
import { handlerRefOf, methodOf, type HandlerPlan, type HandlerRef } from '../../handler-plan.js';
import { hostFilterOf, type RequestFilter } from '../host-filter.js';
import type { Gate } from '../platform.js';
import type { ExpressRequest, Layer, Route } from './express-internals.js';

interface Entry {
  readonly layer: Layer;
  readonly methods: Route['methods'];
  readonly filters: readonly RequestFilter[];
  readonly plan: HandlerPlan;
}

type Version = Parameters<AbstractHttpAdapter['applyVersionFilter']>[1];

/** A first segment with no pattern in it. */
const PLAIN_START = /^\/([\w-]+)(?:\/|$)/;

/**
 * Tells which handler Express will reach, before it has got there. It asks the router's own
 * layers in the router's own order, so the two cannot disagree about a path.
 */
export class RouteTable {
  /** For each declared path that has been asked for, the routes that it can reach. */
  private readonly byLiteralPath = new Map<unknown, Entry[] | undefined>();
  private readonly byFirstSegment = new Map<string, Entry[]>();
  private readonly anyFirstSegment: Entry[] = [];
  private readonly unrouted: HandlerPlan;

  constructor(
    layers: readonly Layer[],
    gate: Gate,
    private readonly adapter: AbstractHttpAdapter,
    private readonly versioning: VersioningOptions | undefined,
  ) {
    this.unrouted = gate.planOf(undefined);
    for (const layer of layers) {
      const { route } = layer;
      const handler = route?.stack[0] && handlerRefOf(route.stack[0].handle);
      if (!handler) continue;
      const filters = [this.versionFilterOf(handler), hostFilterOf(handler)];
      this.add(String(route.path), {
        layer,
        methods: route.methods,
        filters: filters.filter((filter) => filter !== undefined),
        plan: gate.planOf(handler),
      });
    }
  }

  planFor(request: ExpressRequest): HandlerPlan {
    const reached = this.candidates(request, request).find(({ filters }) =>
      passes(request, filters),
    );
    return reached?.plan ?? this.unrouted;
  }

  /** For a request that is not yet Express's. Gives no plan where the app's code needs one that is. */
  planForPlain(request: ExpressRequest, expressPrototype: object): HandlerPlan | undefined {
    const [first] = this.candidates(request, expressPrototype);
    if (first && first.filters.length > 0) return undefined;
    const { rules, handler } = first?.plan ?? this.unrouted;
    const due = handler ? rules.at[POINT.early] : rules.all;
    return due.some((rule) => rule.hasFunction) ? undefined : (first?.plan ?? this.unrouted);
  }

  private candidates(request: ExpressRequest, pathSource: object): readonly Entry[] {
    const method = request.method.toLowerCase();
    try {
      return this.matching(Reflect.get(pathSource, 'path', request) as string).filter(
        ({ methods }) => methods[method] ?? methods._all ?? (method === 'head' && methods.get),
      );
    } catch {
      // A malformed path: Express meets the same error and answers.
      return [];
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
    const matches = candidates.filter(({ layer }) => layer.match(path));
    if (this.byLiteralPath.has(path)) this.byLiteralPath.set(path, matches);
    return matches;
  }

  private versionFilterOf(handler: HandlerRef): RequestFilter | undefined {
    if (!this.versioning) return undefined;
    const version = (Reflect.getMetadata(VERSION_METADATA, methodOf(handler)) ??
      Reflect.getMetadata(VERSION_METADATA, handler.owner) ??
      this.versioning.defaultVersion) as Version | undefined;
    if (!version) return undefined;
    const route = this.adapter.applyVersionFilter(() => true, version, this.versioning);
    return (request) => (route(request, undefined, () => false) as unknown) === true;
  }
}

function firstSegment(path: string): string | undefined {
  return PLAIN_START.exec(path)?.[1]?.toLowerCase();
}

function passes(request: ExpressRequest, filters: readonly RequestFilter[]): boolean {
  try {
    return filters.every((accepts) => accepts(request));
  } catch {
    // A failing version extractor: Nest meets the same error and answers.
    return false;
  }
}
