import type { CanActivate } from '@nestjs/common';
import { EXCEPTION_FILTERS_METADATA } from '@nestjs/common/constants.js';
import type { ApplicationConfig } from '@nestjs/core';
import type { Module } from '@nestjs/core/injector/module.js';
import type { Transport } from '../common/class-methods.js';
import { addFirstGuard, addInterceptor, addLastGuard } from './enhancer-slots.js';
import type { HandlerLimits } from './handler-limits.js';
import { methodOf, type HandlerPlan, type HandlerRef } from './handler-plan.js';
import { HandlerInterceptor } from './handler.interceptor.js';
import { RateLimitGuard } from './rate-limit.guard.js';

/** A handler that Nest will call, and the module that resolves its guards. */
export interface DiscoveredHandler {
  readonly handler: HandlerRef;
  readonly module: Module;
  readonly transports: readonly Transport[];
  readonly isDecorated: boolean;
}

/** Binds the guards and the interceptor, each only to the handlers where it has work to do. */
export class HandlerEnhancers {
  private readonly firstGuard: CanActivate;
  private readonly lastGuard: CanActivate;
  private readonly interceptor: HandlerInterceptor;

  constructor(
    limits: HandlerLimits,
    private readonly config: ApplicationConfig,
  ) {
    this.firstGuard = new RateLimitGuard(limits);
    this.lastGuard = { canActivate: (context) => limits.enforce(context, 'afterGuards') };
    this.interceptor = new HandlerInterceptor(limits);
  }

  /** Nest registers these before the app is initialised, when their plans are not yet known. */
  bindMessageHandler({ handler, module, transports, isDecorated }: DiscoveredHandler): void {
    const isResolver = transports.includes('graphql');
    if (isDecorated || !isResolver) addInterceptor(module, methodOf(handler), this.interceptor);
    if (!isDecorated) return;
    // Whether global guards run for a gateway or a microservice depends on Nest's version and set-up.
    this.precedeGlobalGuards();
    addFirstGuard(module, handler.owner, this.firstGuard);
    addLastGuard(module, methodOf(handler), this.lastGuard);
  }

  bindRoute({ handler, module }: DiscoveredHandler, plan: HandlerPlan): void {
    const method = methodOf(handler);
    if (plan.rules.beforeGuards.length > 0) this.precedeGlobalGuards();
    // With only early rules it still catches a request that was rewritten after the gate.
    if (plan.rules.all.length > 0) addLastGuard(module, method, this.lastGuard);
    if (plan.isTiedToRequest || this.hasFilterAheadOfOurs(handler)) {
      addInterceptor(module, method, this.interceptor);
    }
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
