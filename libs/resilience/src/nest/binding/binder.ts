import type { Type } from '@nestjs/common';
import type { ModulesContainer } from '@nestjs/core';
import { prototypeChain } from '../decorators/class-methods.js';
import { ownClassDeclarations, type Declaration } from '../decorators/declarations.js';
import {
  isDecorated,
  POLICY_HOST,
  type Hosted,
  type MethodSite,
  type PolicyHost,
} from '../decorators/method-site.js';
import { unroutedPlan, type HandlerPlan, type HandlerRef } from '../transports/handler-plan.js';
import type { Rule } from '../../policies/rate-limit/rules/rule.js';
import { rulesForStrangers } from '../../policies/rate-limit/rules/stranger-rule.js';
import { appClasses, singletonOf, type AppClass } from './app-classes.js';
import { Catalogs } from './catalogs.js';
import { ClassBinder, sitesOn, type BoundClass } from './class-binder.js';
import type { Features } from './features.js';
import { resolveRules } from './policy-resolver.js';
import type { ProtectedCall } from '../calls/protected-call.js';

/** A wrapped method as one class has it. Subclasses that share the wrapper follow in a list. */
interface Dispatch {
  readonly owner: unknown;
  readonly call: ProtectedCall | undefined;
  readonly next: Dispatch | undefined;
}

/**
 * Finds an application's decorated classes and binds each once: all of them at boot, and on its
 * first call one that is called sooner or loaded later.
 */
export class Binder implements PolicyHost {
  private readonly catalogs: Catalogs;
  private readonly classBinder: ClassBinder;
  private readonly globalDeclaration: Declaration;
  private readonly collected = new Set<object>();
  private readonly classes = new Map<Type<object>, AppClass>();
  private readonly bound = new Map<Type<object>, BoundClass>();
  private readonly dispatches: (Dispatch | undefined)[] = [];
  private resolvedGlobalRules: readonly Rule[] | undefined;
  private unrouted: HandlerPlan | undefined;

  constructor(
    private readonly features: Features,
    private readonly modules: ModulesContainer,
  ) {
    const args = features.settings.globalRateLimit;
    this.globalDeclaration = {
      decorator: 'RateLimit',
      args,
      place: 'ResilienceModule globalRateLimit',
    };
    this.catalogs = new Catalogs(features);
    this.classBinder = new ClassBinder(
      features,
      this.catalogs,
      () => this.globalRules(),
      (owner) => {
        const found = this.classes.get(owner);
        return found && singletonOf(found);
      },
    );
    if (args.length > 0) this.catalogs.collect(this.globalDeclaration);
    this.discover();
  }

  /** Checks every declaration, so that a mistake stops the boot. */
  bindAll(): void {
    for (const found of this.discover()) {
      this.bindClass(found.owner);
      // Nest injects nothing into an instance that a factory or the app itself has made.
      const instance = singletonOf(found);
      if (instance instanceof found.owner) (instance as Hosted)[POLICY_HOST] ??= this;
    }
    this.globalRules();
  }

  call(site: MethodSite, self: object, args: unknown[]): unknown {
    const owner = self.constructor;
    let dispatch = this.dispatches[site.id];
    while (dispatch && dispatch.owner !== owner) dispatch = dispatch.next;
    dispatch ??= this.addDispatch(site, owner as Type<object>);
    return dispatch.call ? dispatch.call.run(self, args) : site.original.apply(self, args);
  }

  /** With no handler, the plan of a path that Nest does not route. */
  readonly planOf = (handler: HandlerRef | undefined): HandlerPlan => {
    const plan = handler && this.bindClass(handler.owner).handlers.get(handler.key);
    const isOff = this.features.testHooks?.policiesOff;
    return (
      plan ?? (this.unrouted ??= unroutedPlan(isOff ? [] : rulesForStrangers(this.globalRules())))
    );
  };

  private discover(): AppClass[] {
    const found = appClasses(this.modules).filter(({ owner }) => isDecorated(owner));
    for (const appClass of found) {
      this.classes.set(appClass.owner, appClass);
      this.collect(appClass.owner);
    }
    this.catalogs.defineNamed();
    return found;
  }

  private collect(owner: Type<object>): void {
    for (const link of prototypeChain(owner.prototype as object)) {
      if (this.collected.has(link)) return;
      this.collected.add(link);
      const onMethods = sitesOn(link).flatMap(({ declarations }) => declarations);
      for (const declaration of [...ownClassDeclarations(link.constructor), ...onMethods]) {
        this.catalogs.collect(declaration);
      }
    }
  }

  private bindClass(owner: Type<object>): BoundClass {
    const bound = this.bound.get(owner) ?? this.classBinder.bind(owner);
    this.bound.set(owner, bound);
    return bound;
  }

  private addDispatch(site: MethodSite, owner: Type<object>): Dispatch {
    if (!this.bound.has(owner)) {
      this.discover();
      this.collect(owner);
      this.bindClass(owner);
      this.features.startLatecomers();
    }
    const call = this.bindClass(owner).calls.get(site);
    return (this.dispatches[site.id] = { owner, call, next: this.dispatches[site.id] });
  }

  private globalRules(): readonly Rule[] {
    const levels = [[this.globalDeclaration]];
    return (this.resolvedGlobalRules ??= resolveRules(this.catalogs, 'globalRateLimit', levels));
  }
}
