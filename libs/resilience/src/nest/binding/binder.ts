import { setImmediate } from 'node:timers';
import type { Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import type { Stream } from '../../core/calls/call.js';
import { isStream } from '../../core/calls/streams.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import type { Environment } from '../../core/environment.js';
import type { PolicyCatalogs } from '../../core/policy-catalog.js';
import { prototypeChain } from '../decorators/class-methods.js';
import { ownClassDeclarations } from '../decorators/declarations.js';
import { sitesOn } from '../decorators/method-site.js';
import {
  isDecorated,
  POLICY_HOST,
  type Declaration,
  type Hosted,
  type MethodSite,
  type PolicyHost,
} from '../decorators/policy-host.js';
import type { HandlerRef } from '../transports/handler-plan.js';
import { appClasses, singletonOf, type AppClass } from '../internals/container.js';
import {
  bindClass,
  bindWatched,
  type BindingServices,
  type BoundClass,
  type BoundMethod,
} from './class-binder.js';
import { collect, resolveUses, type DeclaredUse } from './policy-resolver.js';

/**
 * Finds an application's decorated classes and binds each once: all of them at boot, and when it
 * is met one that is called sooner or loaded later.
 */
export class Binder implements PolicyHost, BindingServices {
  readonly token = POLICY_HOST;
  private readonly globalDeclarations: [option: string, declaration: Declaration][];
  private readonly collected = new Set<object>();
  private readonly classes = new Map<Type<object>, AppClass>();
  private readonly bound = new Map<object, BoundClass>();
  /** Plain methods that gave a promise, and have been reported. */
  private readonly unprotected = new Set<MethodSite>();
  private resolvedGlobalUses: readonly DeclaredUse[] | undefined;

  constructor(
    readonly environment: Environment,
    readonly catalogs: PolicyCatalogs,
    settings: object,
    private readonly modules: ModulesContainer,
  ) {
    this.globalDeclarations = catalogs.all.flatMap(({ kind: { decorator, globalOption } }) => {
      if (!globalOption) return [];
      const args = Reflect.get(settings, globalOption) as unknown[];
      if (args.length === 0) return [];
      return [[globalOption, { decorator, args, place: `ResilienceModule ${globalOption}` }]];
    });
    for (const [, declaration] of this.globalDeclarations) collect(catalogs, declaration);
    this.discover();
  }

  /** Checks every declaration, so that a mistake stops the boot. */
  bindAll(): void {
    for (const found of this.discover()) {
      this.bind(found.owner);
      // Nest injects nothing into an instance that a factory or the app itself has made.
      const instance = singletonOf(found);
      if (instance instanceof found.owner) (instance as Hosted)[POLICY_HOST] ??= this;
    }
    this.globalUses();
  }

  call(site: MethodSite, self: object, args: unknown[]): unknown {
    const call = this.bindLate(ownerOf(site, self)).calls.get(site);
    return call ? call.run(self, args) : site.original.apply(self, args);
  }

  adopt(
    site: MethodSite,
    self: object,
    args: unknown[],
    result: Stream | PromiseLike<unknown>,
  ): unknown {
    const owner = ownerOf(site, self);
    if (!isStream(result)) {
      if (!this.unprotected.has(site)) this.reportUnprotected(site, `${owner.name}.${site.key}`);
      return result;
    }
    const bound = this.bindLate(owner);
    if (!bound.calls.has(site)) {
      bound.calls.set(site, undefined);
      bindWatched(owner, site, this, bound);
      this.environment.startLatecomers();
    }
    return bound.calls.get(site)?.adopt(self, args, result);
  }

  /** Nest calls no hook for a module that is loaded lazily, and its stored jobs must still run. */
  welcome(owner: object): void {
    if (!this.environment.isWorking || this.bound.has(owner)) return;
    setImmediate(() => {
      try {
        this.bindLate(owner as Type<object>);
      } catch (error) {
        this.environment.events.failed('lazy module', error);
      }
    });
  }

  methodOf({ owner, key }: HandlerRef): BoundMethod | undefined {
    return this.bind(owner).methods.get(key);
  }

  /** The bound methods of a class that has our decorators. */
  methodsOf(owner: Type<object>): BoundMethod[] {
    return isDecorated(owner) ? [...this.bindLate(owner).methods.values()] : [];
  }

  /** What every route inherits from the module. */
  globalUses(): readonly DeclaredUse[] {
    return (this.resolvedGlobalUses ??= this.globalDeclarations.flatMap(([option, declaration]) =>
      resolveUses(this.catalogs, option, [[declaration], []]),
    ));
  }

  singletonOf(owner: Type<object>): object | undefined {
    const found = this.classes.get(owner);
    return found && singletonOf(found);
  }

  private discover(): AppClass[] {
    const all = appClasses(this.modules);
    for (const appClass of all) this.classes.set(appClass.owner, appClass);
    const found = all.filter(({ owner }) => isDecorated(owner));
    for (const { owner } of found) this.collect(owner);
    this.defineNamed();
    return found;
  }

  private collect(owner: Type<object>): void {
    for (const link of prototypeChain(owner.prototype as object)) {
      if (this.collected.has(link)) return;
      this.collected.add(link);
      const onMethods = sitesOn(link).flatMap(({ declarations }) => declarations);
      for (const declaration of [...ownClassDeclarations(link.constructor), ...onMethods]) {
        collect(this.catalogs, declaration);
      }
    }
  }

  private defineNamed(): void {
    for (const catalog of this.catalogs.all) catalog.defineNamed();
  }

  private bind(owner: Type<object>): BoundClass {
    const bound = this.bound.get(owner) ?? bindClass(owner, this);
    this.bound.set(owner, bound);
    return bound;
  }

  private bindLate(owner: Type<object>): BoundClass {
    if (!this.bound.has(owner)) {
      this.discover();
      this.collect(owner);
      this.bind(owner);
      this.environment.startLatecomers();
    }
    return this.bind(owner);
  }

  private reportUnprotected(site: MethodSite, name: string): void {
    const cause =
      "returns a promise without being async, so its class's decorators do not protect it. Make it async";
    this.unprotected.add(site);
    this.environment.events.failed(name, new ResilienceConfigError(name, cause));
  }
}

/** A method that was borrowed by another object is protected as its own class has it. */
function ownerOf(site: MethodSite, self: object | undefined): Type<object> {
  const home = site.prototype.constructor;
  const owner = self?.constructor;
  const isHeir = typeof owner === 'function' && owner.prototype instanceof home;
  return (isHeir ? owner : home) as Type<object>;
}
