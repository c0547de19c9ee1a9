import { types } from 'node:util';
import { adopt, handlersOf, methodsOf, type ClassMethod } from './class-methods.js';
import { siteAt, wrapMethod, type MethodSite } from './method-site.js';

const LIFECYCLE_HOOKS = new Set([
  'onModuleInit',
  'onApplicationBootstrap',
  'onModuleDestroy',
  'beforeApplicationShutdown',
  'onApplicationShutdown',
]);

/** Wraps what a class's decorators cover: its handlers or, if it has none, its async methods. */
export function coverClass(prototype: object): MethodSite[] {
  const handlers = handlersOf(prototype);
  adopt(prototype, handlers);
  const covered = handlers.length > 0 ? handlers : methodsOf(prototype).filter(isAsyncWork);
  return covered.map((method) => siteAt(method.holder, method.key) ?? wrapOn(prototype, method));
}

/** Wraps a method for this class alone, leaving its parent as it is. */
export function wrapOn(prototype: object, method: ClassMethod): MethodSite {
  const descriptor = {
    value: Reflect.get(prototype, method.key) as unknown,
    writable: true,
    configurable: true,
  };
  const site = wrapMethod(prototype, method.key, descriptor, method.holder);
  Object.defineProperty(prototype, method.key, descriptor);
  return site;
}

function isAsyncWork({ holder, key, method }: ClassMethod): boolean {
  if (LIFECYCLE_HOOKS.has(key)) return false;
  return (
    types.isAsyncFunction(siteAt(holder, key)?.original ?? method) ||
    Reflect.getOwnMetadata('design:returntype', holder, key) === Promise
  );
}
