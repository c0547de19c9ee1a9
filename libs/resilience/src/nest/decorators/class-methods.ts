import type { Method } from '../../core/calls/method-runner.js';
import { standInFor } from '../../core/calls/pipeline.js';
import { sitesAt, withMetadataOf } from './method-site.js';

export type Transport = 'http' | 'rpc' | 'ws' | 'graphql';

/** A method as an instance sees it. */
export interface ClassMethod {
  readonly key: string;
  readonly method: Method;
  /** The prototype that implements it. */
  readonly holder: object;
}

const FORWARDER = 'nestjs-breakwater:forwarder';
const GRAPHQL_ROOTS: unknown[] = ['Query', 'Mutation', 'Subscription'];

export function* prototypeChain(prototype: object): Generator<object> {
  let link: object | null = prototype;
  while (link && Object.getPrototypeOf(link) !== null) {
    yield link;
    link = Object.getPrototypeOf(link) as object | null;
  }
}

/** In the order in which Nest registers routes: a class's own first, then its parents'. */
export function methodsOf(prototype: object): ClassMethod[] {
  const methods = new Map<string, ClassMethod | undefined>();
  for (const holder of prototypeChain(prototype)) {
    for (const [key, { value }] of Object.entries(Object.getOwnPropertyDescriptors(holder))) {
      const nearer = methods.get(key);
      if (nearer && isBareForwarder(nearer)) methods.set(key, { ...nearer, holder });
      if (methods.has(key)) continue;
      const isMethod = typeof value === 'function' && key !== 'constructor';
      methods.set(key, isMethod ? { key, method: value as Method, holder } : undefined);
    }
  }
  return [...methods.values()].filter((method) => method !== undefined);
}

function isBareForwarder({ holder, key }: ClassMethod): boolean {
  return Reflect.hasOwnMetadata(FORWARDER, holder, key) && sitesAt(holder, key).length === 0;
}

/** The transports through which Nest calls a method, with guards around it. */
export function transportsOf(method: Method): Transport[] {
  const has = (key: string): boolean => Reflect.hasMetadata(key, method);
  const transports: Transport[] = [];
  if (has('path') && has('method')) transports.push('http');
  if (has('microservices:handler_type')) transports.push('rpc');
  if (has('websockets:message_mapping')) transports.push('ws');
  // By default Nest runs no guard for a field resolver, so that is treated as a plain method.
  const graphqlType: unknown = Reflect.getMetadata('graphql:resolver_type', method);
  if (GRAPHQL_ROOTS.includes(graphqlType) && !has('graphql:resolve_property')) {
    transports.push('graphql');
  }
  return transports;
}

export function handlersOf(prototype: object): ClassMethod[] {
  return methodsOf(prototype).filter(({ method }) => transportsOf(method).length > 0);
}

/**
 * Gives a class its own function for each inherited method, since Nest keeps a handler's metadata
 * on the function and subclasses need different policies. Pass all handlers or none: adopting
 * only some would change the order of the routes.
 */
export function adopt(prototype: object, methods: readonly ClassMethod[]): void {
  for (const { key, method } of methods) {
    if (Object.hasOwn(prototype, key)) continue;
    const parent = Object.getPrototypeOf(prototype) as object;
    const forwarder = standInFor(method, (self, args) =>
      (Reflect.get(parent, key) as Method).apply(self, args),
    );
    const value = withMetadataOf(method, forwarder);
    Object.defineProperty(prototype, key, { value, writable: true, configurable: true });
    Reflect.defineMetadata(FORWARDER, true, prototype, key);
  }
}
