// What is used of Nest's module container.
import type { Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import type { InstanceWrapper } from '@nestjs/core/injector/instance-wrapper.js';
import type { Module } from '@nestjs/core/injector/module.js';
import { adopt, handlersOf } from '../decorators/class-methods.js';
import { isDecorated } from '../decorators/policy-host.js';
import { markHandler, type DiscoveredHandler } from '../transports/handler-plan.js';
import { isGateway, transportsOf } from './metadata.js';

/** A class of which the application has, or will make, instances. */
export interface AppClass {
  readonly owner: Type<object>;
  readonly wrapper: InstanceWrapper;
  readonly module: Module;
  readonly isController: boolean;
}

/** What a factory makes is known only once it has run, so later calls may find more. */
export function appClasses(modules: ModulesContainer): AppClass[] {
  return [...modules.values()].flatMap((module) =>
    [module.controllers, module.providers, module.injectables, module.middlewares].flatMap(
      (wrappers) =>
        [...(wrappers as Map<unknown, InstanceWrapper>).values()].flatMap((wrapper) => {
          const owner = classOf(wrapper);
          const isController = wrappers === module.controllers;
          return owner && !wrapper.isAlias ? [{ owner, wrapper, module, isController }] : [];
        }),
    ),
  );
}

function classOf({ inject, metatype, token, instance }: InstanceWrapper): Type<object> | undefined {
  const prototype = Object.getPrototypeOf(instance ?? Object.create(null)) as object | null;
  const owner: unknown = (inject ? undefined : metatype) ?? prototype?.constructor ?? token;
  return typeof owner === 'function' && owner.prototype ? (owner as Type<object>) : undefined;
}

/** The class's one instance; `undefined` if it is scoped. */
export function singletonOf({ wrapper }: AppClass): object | undefined {
  const isSingleton = wrapper.isDependencyTreeStatic() && !wrapper.isTransient;
  return isSingleton ? ((wrapper.instance as object | null) ?? undefined) : undefined;
}

/** Nest runs bootstrap hooks from the furthest module in, and destroy hooks the other way. */
export function makeOutermost(type: Type, modules: ModulesContainer): void {
  for (const module of modules.values()) if (module.metatype === type) module.distance = -1;
}

/** Marks every handler, unprotected ones too, since the gate must know which route wins. */
export function discoverHandlers(classes: readonly AppClass[]): DiscoveredHandler[] {
  return classes.flatMap(({ owner, module, isController }) => {
    if (!isController && !isDecorated(owner) && !isGateway(owner)) {
      return [];
    }
    const prototype = owner.prototype as object;
    adopt(prototype, handlersOf(prototype));
    return handlersOf(prototype).map(({ key, method }) => ({
      handler: markHandler(owner, key, method),
      module,
      transports: transportsOf(method),
      isDecorated: isDecorated(owner),
    }));
  });
}

/** The event bus of @nestjs/cqrs. It uses its command bus for the commands of sagas alone. */
export interface SagaBus {
  commandBus: { execute(...args: unknown[]): unknown };
}

export function sagaBuses(modules: ModulesContainer): SagaBus[] {
  return appClasses(modules)
    .filter(({ owner }) => 'registerSagas' in owner.prototype)
    .map(singletonOf)
    .filter((bus): bus is SagaBus => bus !== undefined && 'commandBus' in bus);
}
