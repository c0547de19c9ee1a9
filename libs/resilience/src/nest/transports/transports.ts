import type { Type } from '@nestjs/common';
import type { AbstractHttpAdapter, ApplicationConfig, ModulesContainer } from '@nestjs/core';
import { Bans } from '../../control/bans.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import type { Environment } from '../../core/environment.js';
import type { OverloadGate } from '../../policies/overload/overload-gate.js';
import { RateLimits } from '../../policies/rate-limit/rate-limits.js';
import { isByAddress } from '../../policies/rate-limit/rules/rule.js';
import { POINT } from '../../policies/rate-limit/rules/staged-rules.js';
import { appClasses, sagaBuses } from '../internals/container.js';
import { handlersOf, methodsOf } from '../decorators/class-methods.js';
import { sitesAt } from '../decorators/method-site.js';
import { isDecorated } from '../decorators/policy-host.js';
import { transportsOf } from '../internals/metadata.js';
import { UpstreamRegistry } from '../../upstreams/upstream-registry.js';
import { Policies } from '../policies.js';
import { graphqlTransport } from './graphql.js';
import { HandlerLimits } from './handler-limits.js';
import {
  markHandler,
  type DiscoveredHandler,
  type HandlerPlan,
  type HandlerRef,
} from './handler-plan.js';
import type { ResilienceSettings } from '../resilience.settings.js';
import { Callers } from './callers.js';
import { HandlerInterceptor } from './handler.interceptor.js';
import { ClientAddress, type AddressUse } from './http/client-address.js';
import { ExpressPlatform } from './http/express/express-platform.js';
import { FastifyPlatform } from './http/fastify/fastify-platform.js';
import { Floods } from './http/floods.js';
import { Gate } from './http/gate.js';
import type { Platform } from './http/platform.js';
import { RateLimitHeaders } from './http/rate-limit-headers.js';
import { Refusals } from './http/refusals.js';
import { applyServerLimits } from './http/server-limits.js';
import { watchPipe } from './invalid-input.js';
import {
  bindEnhancer,
  calledMethodOf,
  hasScopedFilter,
  pipesOf,
  precedeGlobalGuards,
} from '../internals/handlers.js';
import { LastRateLimitGuard, RateLimitGuard, SlotGuard } from './rate-limit.guard.js';
import { RefusalFilter } from './refusal.filter.js';
import { rpcTransport } from './rpc.js';
import { passOriginOn, passOriginToCommands } from './unattended.js';
import { wsTransport } from './ws.js';

export interface Application {
  readonly settings: ResilienceSettings;
  readonly environment: Environment;
  readonly modules: ModulesContainer;
  readonly overload: OverloadGate | undefined;
  readonly config: ApplicationConfig;
  readonly handlers: readonly DiscoveredHandler[];
  readonly planOf: (handler: HandlerRef | undefined) => HandlerPlan;
}

const PLATFORMS = { express: ExpressPlatform, fastify: FastifyPlatform };

/** Puts an application's policies between Nest's transports and its handlers. */
export class Transports {
  readonly limits: HandlerLimits;
  private readonly firstGuard: RateLimitGuard;
  private readonly lastGuard: LastRateLimitGuard;
  private readonly interceptor: HandlerInterceptor;
  private readonly platforms = new WeakMap<AbstractHttpAdapter, Platform>();
  private readonly mounted = new WeakSet<AbstractHttpAdapter>();

  constructor(private readonly app: Application) {
    const { settings, environment, modules } = app;
    const headers = new RateLimitHeaders(settings.rateLimitHeaders, environment.clock);
    const bans = environment.service(Bans);
    const clientAddress = new ClientAddress(settings, environment.clock, bans.proxies.add);
    const services = {
      environment,
      headers,
      rateLimits: environment.service(RateLimits),
      bans,
      clientAddress,
      callers: new Callers(settings.trustCallers, clientAddress, environment),
      refusals: new Refusals(settings, headers, environment),
    };
    bans.trustProxies(settings.trustProxy);
    const owners = new Set(appClasses(modules).map(({ owner }) => owner));
    const protectsProviders = [...owners].some(hasProtectedMethods);
    if (protectsProviders) owners.forEach(passOriginOn);
    this.limits = new HandlerLimits(services, this.planAtFirstCall, protectsProviders);
    this.firstGuard = new RateLimitGuard(this.limits);
    this.lastGuard = new LastRateLimitGuard(this.limits);
    this.interceptor = new HandlerInterceptor(this.limits);
  }

  /** Nest registers these before the app is initialised, when their plans are not yet known. */
  async bindMessageHandlers(): Promise<void> {
    const { handlers, config, environment, modules } = this.app;
    const { transports } = this.limits;
    transports.set('graphql', graphqlTransport);
    if (this.handlersOn('ws').length > 0) transports.set('ws', await wsTransport(config));
    if (this.handlersOn('rpc').length > 0) {
      transports.set('rpc', await rpcTransport(environment, modules));
    }
    for (const found of handlers) {
      if (found.transports.every((transport) => transport === 'http')) continue;
      if (
        found.isDecorated ||
        !found.transports.includes('graphql') ||
        this.givesEveryHandlerContext
      ) {
        bindEnhancer(found, 'last', 'interceptor', this.interceptor);
      }
      if (!found.isDecorated) continue;
      bindEnhancer(found, 'last', 'guard', this.lastGuard);
      // Whether global guards run for a gateway or a microservice depends on Nest's version and set-up.
      precedeGlobalGuards(config, this.firstGuard);
      bindEnhancer(found, 'first', 'guard', this.firstGuard);
    }
  }

  /** Called once the app's providers have been made. */
  bindSagas(): void {
    if (this.limits.protectsProviders) sagaBuses(this.app.modules).forEach(passOriginToCommands);
  }

  /** Called as soon as there is an adapter, before the app sets it up. */
  prepare(adapter: AbstractHttpAdapter): Platform | undefined {
    const type = adapter.getType();
    if (!this.platforms.has(adapter) && (type === 'express' || type === 'fastify')) {
      const { config, settings } = this.app;
      this.platforms.set(adapter, new PLATFORMS[type](adapter, settings.http.bodyLimit, config));
    }
    return this.platforms.get(adapter);
  }

  /** Called after the app's own set-up, and before Nest registers middleware and routes. */
  mount(adapter: AbstractHttpAdapter): void {
    if (this.mounted.has(adapter)) return;
    this.mounted.add(adapter);
    const platform = this.prepare(adapter);
    if (!platform) {
      const cause = `supports the Express and Fastify adapters, not ${adapter.getType()}`;
      throw new ResilienceConfigError('ResilienceModule', cause);
    }
    const { config, planOf, settings, overload } = this.app;
    const { services } = this.limits;
    const trustProxy = settings.trustProxy ?? platform.trustProxySetting();
    services.clientAddress.adopt(trustProxy, this.addressUse());
    services.callers.checkProxies(trustProxy);
    services.bans.trustProxies(trustProxy);

    const routes = this.handlersOn('http');
    for (const route of routes) this.bindRoute(route);
    const floods = new Floods(services, settings);
    const gate = new Gate(services, floods, planOf, {
      overload,
      bodyLimit: settings.http.bodyLimit,
      hasLimitedRoute: routes.some(({ handler }) => planOf(handler).rules.all.length > 0),
      hasProtectedRoute: routes.some(({ handler }) => planOf(handler).needsContext),
      hasProtectedResolver: this.handlersOn('graphql').some(
        ({ isDecorated }) => isDecorated || this.givesEveryHandlerContext,
      ),
    });
    platform.mountGate(gate, routes);
    platform.onServer((server) => {
      floods.guard(server);
      applyServerLimits(server, settings.http);
    });
    config.addGlobalFilter(new RefusalFilter(this.limits, [...config.getGlobalFilters()]));
  }

  /** By then the app has set its global pipes. */
  private readonly planAtFirstCall = (handler: HandlerRef): HandlerPlan => {
    const plan = this.app.planOf(handler);
    if (hasEstimate(plan)) pipesOf(this.app.config, handler).forEach(watchPipe);
    return plan;
  };

  /** Binds each guard and the interceptor only where it has work to do. */
  private bindRoute(route: DiscoveredHandler): void {
    const { config, planOf } = this.app;
    const plan = planOf(route.handler);
    markHandler(route.handler.owner, route.handler.key, calledMethodOf(route));
    const { rules } = plan;
    const afterGuards = rules.at[POINT.afterGuards].length;
    // The gate only foresees the route, so this guard decides any early rule that it has missed.
    if (rules.all.length > afterGuards) precedeGlobalGuards(config, this.firstGuard);
    if (afterGuards > 0) bindEnhancer(route, 'last', 'guard', this.lastGuard);
    if (plan.precheck?.reserves) bindEnhancer(route, 'last', 'guard', new SlotGuard(this.limits));
    if (
      plan.needsContext ||
      plan.isFeed ||
      hasEstimate(plan) ||
      hasScopedFilter(config, route.handler)
    ) {
      bindEnhancer(route, 'last', 'interceptor', this.interceptor);
    }
  }

  private get givesEveryHandlerContext(): boolean {
    const { deadline, trustCallers } = this.app.settings;
    return (deadline ?? trustCallers) !== undefined;
  }

  private handlersOn(transport: DiscoveredHandler['transports'][number]): DiscoveredHandler[] {
    return this.app.handlers.filter(({ transports }) => transports.includes(transport));
  }

  private addressUse(): AddressUse {
    const addressed = this.app.handlers.filter(({ transports }) =>
      transports.some((transport) => transport !== 'rpc'),
    );
    const rules = [undefined, ...addressed.map(({ handler }) => handler)].flatMap(
      (handler) => this.app.planOf(handler).rules.all,
    );
    if (rules.some(({ policy }) => isByAddress(policy))) return 'key';
    return rules.some(({ policy }) => policy.settings.key !== 'global') ? 'fallback' : 'none';
  }
}

function hasEstimate({ rules }: HandlerPlan): boolean {
  return rules.all.some(({ actualCost, takesReports }) => actualCost ?? takesReports);
}

/** Whether a class has protected methods other than handlers, or can make some. */
function hasProtectedMethods(owner: Type<object>): boolean {
  const injected = (Reflect.getMetadata('design:paramtypes', owner) ?? []) as unknown[];
  if (injected.includes(Policies) || injected.includes(UpstreamRegistry)) return true;
  if (!isDecorated(owner)) return false;
  const prototype = owner.prototype as object;
  return (
    handlersOf(prototype).length === 0 ||
    methodsOf(prototype).some(
      ({ holder, key, method }) =>
        sitesAt(holder, key).length > 0 && transportsOf(method).length === 0,
    )
  );
}
