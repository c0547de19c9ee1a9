import {
  EXCEPTION_FILTERS_METADATA,
  GUARDS_METADATA,
  INTERCEPTORS_METADATA,
} from '@nestjs/common/constants.js';
import type { ApplicationConfig } from '@nestjs/core';
import type { Module } from '@nestjs/core/injector/module.js';
import { POINT } from '../../policies/rate-limit/rules/staged-rules.js';
import type { HandlerLimits } from './handler-limits.js';
import {
  methodOf,
  type DiscoveredHandler,
  type HandlerPlan,
  type HandlerRef,
} from './handler-plan.js';
import { HandlerInterceptor } from './handler.interceptor.js';
import { LastRateLimitGuard, RateLimitGuard } from './rate-limit.guard.js';

type Enhancer = new (limits: HandlerLimits) => object;

/**
 * Binds the guards and the interceptor, each only to the handlers where it has work to do.
 * A handler's metadata is shared by every application in the process, so it names only classes.
 */
export class HandlerEnhancers {
  private readonly firstGuard: RateLimitGuard;

  constructor(
    private readonly limits: HandlerLimits,
    private readonly config: ApplicationConfig,
  ) {
    this.firstGuard = new RateLimitGuard(limits);
  }

  /** Nest registers these before the app is initialised, when their plans are not yet known. */
  bindMessageHandler(found: DiscoveredHandler): void {
    const { handler, module, transports, isDecorated } = found;
    if (isDecorated || !transports.includes('graphql')) this.append(HandlerInterceptor, found);
    if (!isDecorated) return;
    this.append(LastRateLimitGuard, found);
    // Whether global guards run for a gateway or a microservice depends on Nest's version and set-up.
    this.precedeGlobalGuards();
    const guards = listedWithout(RateLimitGuard, GUARDS_METADATA, handler.owner);
    Reflect.defineMetadata(GUARDS_METADATA, [RateLimitGuard, ...guards], handler.owner);
    this.provide(RateLimitGuard, module);
  }

  bindRoute(found: DiscoveredHandler, plan: HandlerPlan): void {
    if (plan.rules.at[POINT.beforeGuards].length > 0) this.precedeGlobalGuards();
    // With only early rules it still catches a request that was rewritten after the gate.
    if (plan.rules.all.length > 0) this.append(LastRateLimitGuard, found);
    if (plan.isTiedToRequest || this.hasFilterAheadOfOurs(found.handler)) {
      this.append(HandlerInterceptor, found);
    }
  }

  /** Last of its kind: after every guard of the app's, or inside every interceptor. */
  private append(enhancer: Enhancer, { handler, module }: DiscoveredHandler): void {
    const key = enhancer === HandlerInterceptor ? INTERCEPTORS_METADATA : GUARDS_METADATA;
    const method = methodOf(handler);
    Reflect.defineMetadata(key, [...listedWithout(enhancer, key, method), enhancer], method);
    this.provide(enhancer, module);
  }

  /** Nest has scanned the module already, and knows the class only if it was listed by then. */
  private provide(enhancer: Enhancer, module: Module): void {
    if (module.injectables.has(enhancer)) return;
    const kind = enhancer === HandlerInterceptor ? 'interceptor' : 'guard';
    module.addInjectable({ provide: enhancer, useValue: new enhancer(this.limits) }, kind);
  }

  private precedeGlobalGuards(): void {
    const guards = this.config.getGlobalGuards();
    if (!guards.includes(this.firstGuard)) guards.unshift(this.firstGuard);
  }

  private hasFilterAheadOfOurs(handler: HandlerRef): boolean {
    const targets = [handler.owner, methodOf(handler)];
    return (
      this.config.getGlobalRequestFilters().length > 0 ||
      targets.some((target) => Reflect.hasMetadata(EXCEPTION_FILTERS_METADATA, target))
    );
  }
}

function listedWithout(enhancer: Enhancer, key: string, target: object): unknown[] {
  const listed = (Reflect.getMetadata(key, target) ?? []) as unknown[];
  return listed.filter((other) => other !== enhancer);
}
