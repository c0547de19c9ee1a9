// What the transports use of Nest beyond its documented API.
import type { ExecutionContext, PipeTransform, Type } from '@nestjs/common';
import {
  EXCEPTION_FILTERS_METADATA,
  FILTER_CATCH_EXCEPTIONS,
  GUARDS_METADATA,
  HEADERS_METADATA,
  HOST_METADATA,
  INTERCEPTORS_METADATA,
  PIPES_METADATA,
  ROUTE_ARGS_METADATA,
  VERSION_METADATA,
} from '@nestjs/common/constants.js';
import type { ApplicationConfig, ModulesContainer } from '@nestjs/core';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import type { Origin } from '../../core/calls/background.js';
import { methodOf, type DiscoveredHandler, type HandlerRef } from '../transports/handler-plan.js';

const ENHANCER_KEYS = { guard: GUARDS_METADATA, interceptor: INTERCEPTORS_METADATA };
const FASTIFY_ROUTE_CONFIG = '__fastify_route_config__';
const EVENT_PATTERN = 2;

const read = (key: string, target: object): unknown => Reflect.getMetadata(key, target);
const readList = (key: string, target: object): unknown[] => [read(key, target) ?? []].flat();

/**
 * The function whose metadata Nest will read. That is the controller's own if it has wrapped its
 * method, as with `bind` in its constructor, and such a wrapper has lost the method's marks.
 */
export function calledMethodOf({ handler, module }: DiscoveredHandler): object {
  const instance: object | undefined = module.controllers.get(handler.owner)?.instance;
  return (instance && (Reflect.get(instance, handler.key) as object)) ?? methodOf(handler);
}

/**
 * Makes `enhancer` a handler's first or last guard or interceptor. Metadata is shared by every
 * application in the process, so it names only the class, and the handler's module provides it.
 */
export function bindEnhancer(
  found: DiscoveredHandler,
  position: 'first' | 'last',
  kind: keyof typeof ENHANCER_KEYS,
  enhancer: object,
): void {
  const { handler, module } = found;
  const type = enhancer.constructor as Type;
  const target = position === 'first' ? handler.owner : calledMethodOf(found);
  const others = readList(ENHANCER_KEYS[kind], target).filter((other) => other !== type);
  const all = position === 'first' ? [type, ...others] : [...others, type];
  Reflect.defineMetadata(ENHANCER_KEYS[kind], all, target);
  // Nest has scanned the module already, and knows the class only if it was listed by then.
  if (module.injectables.has(type)) return;
  module.addInjectable({ provide: type, useValue: enhancer }, kind);
}

export function precedeGlobalGuards(config: ApplicationConfig, guard: object): void {
  const guards: object[] = config.getGlobalGuards();
  if (!guards.includes(guard)) guards.unshift(guard);
}

/** Whether an exception filter is asked before the global ones that are made at boot. */
export function hasScopedFilter(config: ApplicationConfig, handler: HandlerRef): boolean {
  return (
    config.getGlobalRequestFilters().length > 0 ||
    [handler.owner, methodOf(handler)].some((target) => read(EXCEPTION_FILTERS_METADATA, target))
  );
}

export function catches(filter: object, error: Error): boolean {
  const types = readList(FILTER_CATCH_EXCEPTIONS, filter.constructor) as Type[];
  return types.length === 0 || types.some((type) => error instanceof type);
}

export function executionContextOf(args: unknown[], handler?: HandlerRef): ExecutionContext {
  const method = handler && (methodOf(handler) as () => unknown);
  return new ExecutionContextHost(args, handler?.owner, method);
}

export function routeMetadataOf(handler: HandlerRef) {
  const method = methodOf(handler);
  return {
    hosts: readList(HOST_METADATA, handler.owner) as (string | RegExp)[],
    version: read(VERSION_METADATA, method) ?? read(VERSION_METADATA, handler.owner),
  };
}

/** The pipes of a route and its parameters, but for global ones of request scope. */
export function pipesOf(config: ApplicationConfig, handler: HandlerRef) {
  const { owner, key } = handler;
  const parameters = Reflect.getMetadata(ROUTE_ARGS_METADATA, owner, key) as
    Record<string, { pipes?: unknown[] }> | undefined;
  return [
    ...config.getGlobalPipes(),
    ...[owner, methodOf(handler)].flatMap((target) => readList(PIPES_METADATA, target)),
    ...Object.values(parameters ?? {}).flatMap(({ pipes = [] }) => pipes),
  ] as (PipeTransform | Type<PipeTransform>)[];
}

/** Has Nest 12's upload interceptors delete the request's files, as they do when a pipe rejects it. */
export function discardUploads(request: object): void {
  Object.defineProperty(request, Symbol.for('nestjs:rejected-by-pipes'), {
    value: true,
    configurable: true,
  });
}

/** The values that `@Header()` sets. */
export function headerValuesOf(method: object): unknown[] {
  return readList(HEADERS_METADATA, method).map((header) => (header as { value: unknown }).value);
}

/** As `@RouteConfig()` does, which only an app on Fastify has installed. */
export function addRouteConfig(route: DiscoveredHandler, config: object): void {
  const method = calledMethodOf(route);
  const own = read(FASTIFY_ROUTE_CONFIG, method) as object | undefined;
  Reflect.defineMetadata(FASTIFY_ROUTE_CONFIG, { ...own, ...config }, method);
}

/** Runs `hook` before each call of a method of Nest's, where Nest has no hook for that moment. */
export function before(target: object, key: string, hook: (...args: never[]) => void): void {
  const original = Reflect.get(target, key) as (...args: unknown[]) => unknown;
  Reflect.set(target, key, (...args: never[]) => {
    hook(...args);
    return original.apply(target, args);
  });
}

/** As `before`, but once the method has returned. */
export function after(target: object, key: string, hook: (...args: never[]) => void): void {
  const original = Reflect.get(target, key) as (...args: unknown[]) => unknown;
  Reflect.set(target, key, (...args: never[]) => {
    const result = original.apply(target, args);
    hook(...args);
    return result;
  });
}

/** Hears of each WebSocket client of a gateway, with what its `handleConnection` gets. */
export function onSocketClient(
  config: ApplicationConfig,
  listener: (client: object, request?: unknown) => void,
): void {
  before(config, 'setIoAdapter', (adapter: ReturnType<ApplicationConfig['getIoAdapter']>) => {
    const bind = adapter.bindClientConnect.bind(adapter);
    adapter.bindClientConnect = (server, connect: (...args: unknown[]) => unknown): unknown =>
      bind(server, (client: object, ...rest: unknown[]) => {
        listener(client, rest[0]);
        return connect(client, ...rest);
      });
  });
}

export function isBullProcessor(owner: object, key: string): boolean {
  return key === 'process' && Reflect.hasMetadata('bullmq:processor_metadata', owner);
}

/** By the marks of Nest's packages, what calls a method with nobody to tell of a refusal. */
export function originOf(owner: object, key: string, method: object): Origin | undefined {
  if (read('SCHEDULER_TYPE', method)) return 'schedule';
  const isListener =
    read('microservices:handler_type', method) === EVENT_PATTERN ||
    read('EVENT_LISTENER_METADATA', method) !== undefined ||
    read('bullmq:worker_events_metadata', method) !== undefined ||
    read('bullmq:queue_events_metadata', method) !== undefined ||
    (key === 'handle' && Reflect.hasMetadata('__eventsHandler__', owner));
  return isListener || isBullProcessor(owner, key) ? 'event' : undefined;
}

interface RmqServer {
  readonly noAck?: boolean;
  readonly channel?: { readonly _channel?: unknown } | null;
}

/** Whether a RabbitMQ channel's consumer has `noAck: false`. A message does not say. */
export function acknowledgesByHand(modules: ModulesContainer, channel: object): boolean {
  let acknowledges = false;
  // The registry replays the application's microservice servers at once.
  const servers = modules.getRpcTargetRegistry<RmqServer>().subscribe((server) => {
    if (server.channel?._channel === channel) acknowledges = server.noAck === false;
  });
  servers.unsubscribe();
  return acknowledges;
}
