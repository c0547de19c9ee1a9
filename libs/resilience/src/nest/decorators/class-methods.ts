import type { Method } from '../../core/calls/method-runner.js';
import { standInFor } from '../../core/calls/pipeline.js';
import { transportsOf } from '../internals/metadata.js';
import { sitesAt, withMetadataOf } from './method-site.js';

/** A method as an instance sees it. */
export interface ClassMethod {
  readonly key: string;
  readonly method: Method;
  /** The prototype that implements it. */
  readonly holder: object;
}

const FORWARDER = 'nestjs-breakwater:forwarder';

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
