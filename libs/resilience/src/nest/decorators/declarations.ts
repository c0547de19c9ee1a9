import { ResilienceConfigError } from '../../core/config-error.js';
import { coverClass } from './class-coverage.js';
import { requirePolicyHost, siteAt, wrapMethod, type Method } from './method-site.js';

export type DecoratorName =
  'RateLimit' | 'SkipRateLimit' | 'CircuitBreaker' | 'Retry' | 'Backpressure' | 'Priority';

/** One use of a decorator. Its arguments are checked at boot, where the place can be named. */
export interface Declaration {
  readonly decorator: DecoratorName;
  readonly args: readonly unknown[];
  /** Such as `Billing.charge @CircuitBreaker`. */
  readonly place: string;
}

export type PolicyDecorator = ClassDecorator & MethodDecorator;

const CLASS_DECLARATIONS = 'nestjs-breakwater:class-declarations';
const SIGNAL_INDEX = 'nestjs-breakwater:signal-index';

export function declarePolicy(decorator: DecoratorName, args: readonly unknown[]): PolicyDecorator {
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
    (siteAt(target, key) ?? wrapMethod(target, key, descriptor)).declarations.unshift({
      decorator,
      args,
      place,
    });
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

export function signalIndexAt(prototype: object, key: string | symbol): number | undefined {
  return Reflect.getOwnMetadata(SIGNAL_INDEX, prototype, key) as number | undefined;
}

export function ownClassDeclarations(owner: object): readonly Declaration[] {
  return (Reflect.getOwnMetadata(CLASS_DECLARATIONS, owner) as Declaration[] | undefined) ?? [];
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
