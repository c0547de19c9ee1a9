import type { Method } from '../../core/calls/method-runner.js';
import { returnKindOf } from '../../core/calls/pipeline.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import { adopt, handlersOf, methodsOf, type ClassMethod } from './class-methods.js';
import { sitesAt, watchMethod, wrapMethod } from './method-site.js';
import {
  requirePolicyHost,
  SIGNAL_INDEX,
  signalIndexAt,
  type Declaration,
  type MethodSite,
} from './policy-host.js';

export type PolicyDecorator = ClassDecorator & MethodDecorator;

const CLASS_DECLARATIONS = 'nestjs-breakwater:class-declarations';

const LIFECYCLE_HOOKS = new Set([
  'onModuleInit',
  'onApplicationBootstrap',
  'onModuleDestroy',
  'beforeApplicationShutdown',
  'onApplicationShutdown',
]);

/** A decorator only records its arguments and wraps the method. The binder does the rest at boot. */
export function declarePolicy(decorator: string, args: readonly unknown[]): PolicyDecorator {
  return (target: object, key?: string | symbol, descriptor?: PropertyDescriptor): void => {
    if (key === undefined) {
      const { name, prototype } = target as Method & { prototype: object };
      const declaration = { decorator, args, place: `${name} @${decorator}` };
      const own = ownClassDeclarations(target);
      Reflect.defineMetadata(CLASS_DECLARATIONS, [declaration, ...own], target);
      requirePolicyHost(prototype);
      coverClass(prototype);
      return;
    }
    const place = placeOfMethod(target, key, decorator);
    if (typeof descriptor?.value !== 'function') throw notAMethod(place);
    // Decorators run from the bottom up; rules read from the top down.
    wrapMethod(target, key, descriptor).declarations.unshift({ decorator, args, place });
  };
}

export function declareSignalParameter(): ParameterDecorator {
  return (target, key = 'constructor', index) => {
    const place = placeOfMethod(target, key, 'CallSignal');
    if (signalIndexAt(target, key) !== undefined) {
      throw new ResilienceConfigError(place, 'marks more than one parameter');
    }
    Reflect.defineMetadata(SIGNAL_INDEX, index, target, key);
    requirePolicyHost(target);
  };
}

export function ownClassDeclarations(owner: object): readonly Declaration[] {
  return (Reflect.getOwnMetadata(CLASS_DECLARATIONS, owner) as Declaration[] | undefined) ?? [];
}

/** Wraps what a class's decorators cover: its handlers or, if it has none, its methods. */
export function coverClass(prototype: object): string[] {
  const handlers = handlersOf(prototype);
  adopt(prototype, handlers);
  const covered = handlers.length > 0 ? handlers : methodsOf(prototype).filter(isNoHook);
  for (const method of covered) {
    const { holder, key } = method;
    if (sitesAt(holder, key).length > 0) continue;
    if (handlers.length > 0 || isAsyncWork(method)) wrapOn(prototype, method);
    else watchMethod(prototype, key, holder);
  }
  return covered.map(({ key }) => key);
}

/** Wraps a method for this class alone, leaving its parent as it is. */
export function wrapOn(prototype: object, { key, holder }: ClassMethod): MethodSite {
  const value = Reflect.get(prototype, key) as unknown;
  const descriptor = { value, writable: true, configurable: true };
  const site = wrapMethod(prototype, key, descriptor, holder);
  Object.defineProperty(prototype, key, descriptor);
  return site;
}

function isNoHook({ key }: ClassMethod): boolean {
  return !LIFECYCLE_HOOKS.has(key);
}

function isAsyncWork({ holder, key, method }: ClassMethod): boolean {
  return (
    returnKindOf(method) !== 'unknown' ||
    signalIndexAt(holder, key) !== undefined ||
    Reflect.getOwnMetadata('design:returntype', holder, key) === Promise
  );
}

function placeOfMethod(target: object, key: string | symbol, decorator: string): string {
  const isStatic = typeof target === 'function';
  const place = `${(isStatic ? target : target.constructor).name}.${String(key)} @${decorator}`;
  if (isStatic || typeof key === 'symbol') throw notAMethod(place);
  return place;
}

function notAMethod(place: string): Error {
  return new ResilienceConfigError(
    place,
    'can protect only a named instance method, not a static member, constructor, property or accessor',
  );
}
