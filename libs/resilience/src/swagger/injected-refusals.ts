import type { Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import type { InstanceWrapper } from '@nestjs/core/injector/instance-wrapper.js';
import { appClasses } from '../nest/binding/app-classes.js';
import { prototypeChain } from '../nest/decorators/class-methods.js';
import { ownClassDeclarations } from '../nest/decorators/declarations.js';
import { sitesOn } from '../nest/decorators/method-site.js';

/** Finds the decorators of the providers that a controller injects, however indirectly. */
export class InjectedRefusals {
  private readonly owners = new Map<InstanceWrapper, Type<object>>();
  private readonly controllers = new Map<Type<object>, InstanceWrapper>();
  private readonly found = new Map<Type<object>, string[]>();

  constructor(modules: ModulesContainer) {
    for (const { owner, wrapper, isController } of appClasses(modules)) {
      if (isController) this.controllers.set(owner, wrapper);
      else this.owners.set(wrapper, owner);
    }
  }

  of(controller: Type<object>): string[] {
    const decorators = this.found.get(controller) ?? this.search(controller);
    this.found.set(controller, decorators);
    return decorators;
  }

  private search(controller: Type<object>): string[] {
    const reached = new Set(dependenciesOf(this.controllers.get(controller)));
    for (const wrapper of reached) for (const next of dependenciesOf(wrapper)) reached.add(next);
    const providers = [...reached].flatMap((wrapper) => this.owners.get(wrapper) ?? []);
    return [...new Set(providers.flatMap(decoratorsOn))];
  }
}

/** Nest leaves each list unset when it would be empty, whatever its types say. */
interface Dependent {
  getCtorMetadata(): InstanceWrapper[] | undefined;
  getPropertiesMetadata(): { wrapper: InstanceWrapper }[] | undefined;
}

function dependenciesOf(wrapper: Dependent | undefined): InstanceWrapper[] {
  const byProperty = wrapper?.getPropertiesMetadata()?.map((property) => property.wrapper);
  return [wrapper?.getCtorMetadata() ?? [], byProperty ?? []].flat();
}

function decoratorsOn(owner: Type<object>): string[] {
  return [...prototypeChain(owner.prototype as object)]
    .flatMap((link) => [
      ...ownClassDeclarations(link.constructor),
      ...sitesOn(link).flatMap(({ declarations }) => declarations),
    ])
    .map(({ decorator }) => decorator);
}
