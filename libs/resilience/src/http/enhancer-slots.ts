import type { CallHandler, CanActivate, NestInterceptor, Type } from '@nestjs/common';
import { GUARDS_METADATA, INTERCEPTORS_METADATA } from '@nestjs/common/constants.js';
import type { Module } from '@nestjs/core/injector/module.js';
import type { Observable } from 'rxjs';

// A handler's metadata is shared by every application in the process, so it names only these
// inert classes. Each application gives its modules its own instances in their place.

class FirstGuardSlot implements CanActivate {
  canActivate(): boolean {
    return true;
  }
}

class LastGuardSlot extends FirstGuardSlot {}

class InterceptorSlot implements NestInterceptor {
  intercept(_context: unknown, next: CallHandler): Observable<unknown> {
    return next.handle();
  }
}

/** Ahead of the guards of the class and of its methods. */
export function addFirstGuard(module: Module, owner: Type, guard: CanActivate): void {
  const others = without(FirstGuardSlot, GUARDS_METADATA, owner);
  Reflect.defineMetadata(GUARDS_METADATA, [FirstGuardSlot, ...others], owner);
  module.addInjectable({ provide: FirstGuardSlot, useValue: guard }, 'guard');
}

/** After every other guard, wherever that is bound. */
export function addLastGuard(module: Module, method: object, guard: CanActivate): void {
  const others = without(LastGuardSlot, GUARDS_METADATA, method);
  Reflect.defineMetadata(GUARDS_METADATA, [...others, LastGuardSlot], method);
  module.addInjectable({ provide: LastGuardSlot, useValue: guard }, 'guard');
}

/** Inside every other interceptor, where it sees the handler's own result. */
export function addInterceptor(module: Module, method: object, interceptor: NestInterceptor): void {
  const others = without(InterceptorSlot, INTERCEPTORS_METADATA, method);
  Reflect.defineMetadata(INTERCEPTORS_METADATA, [...others, InterceptorSlot], method);
  module.addInjectable({ provide: InterceptorSlot, useValue: interceptor }, 'interceptor');
}

function without(slot: Type, key: string, target: object): unknown[] {
  return ((Reflect.getMetadata(key, target) ?? []) as unknown[]).filter((other) => other !== slot);
}
