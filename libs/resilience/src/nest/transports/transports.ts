import type { IncomingMessage, Server } from 'node:http';
import {
  BaseExceptionFilter,
  type AbstractHttpAdapter,
  type ApplicationConfig,
  type ModulesContainer,
} from '@nestjs/core';
import type { Environment } from '../../core/environment.js';
import type { OverloadGate } from '../../policies/overload/overload-gate.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import { RateLimits } from '../../policies/rate-limit/rate-limits.js';
import { isByAddress } from '../../policies/rate-limit/rules/rule.js';
import { ClientAddress, type AddressUse } from './http/client-address.js';
import { EarlyGate } from './http/early-gate.js';
import { ExpressPlatform } from './http/express/express-platform.js';
import { FastifyPlatform, markForFastify } from './http/fastify/fastify-platform.js';
import { HandlerEnhancers } from './handler-enhancers.js';
import { HandlerLimits } from './handler-limits.js';
import type { DiscoveredHandler, HandlerPlan, HandlerRef } from './handler-plan.js';
import type { HttpSettings } from './http/http.settings.js';
import { UPGRADE_REQUEST } from './message-call.js';
import type { Platform } from './http/platform.js';
import { RateLimitHeaders } from './http/rate-limit-headers.js';
import { RefusalFilter } from './refusal.filter.js';
import { Refusals } from './http/refusals.js';
import { applyServerLimits } from './http/server-limits.js';
import { TransportErrors } from './transport-errors.js';

export interface Application {
  readonly settings: HttpSettings;
  readonly environment: Environment;
  readonly modules: ModulesContainer;
  readonly overload: OverloadGate | undefined;
  readonly config: ApplicationConfig;
  readonly handlers: readonly DiscoveredHandler[];
  readonly planOf: (handler: HandlerRef | undefined) => HandlerPlan;
}

/** Puts an application's policies between Nest's transports and its handlers. */
export class Transports {
  readonly limits: HandlerLimits;
  private readonly enhancers: HandlerEnhancers;
  private readonly platforms = new WeakMap<AbstractHttpAdapter, Platform>();
  private readonly mounted = new WeakSet<AbstractHttpAdapter>();

  constructor(private readonly app: Application) {
    const { settings, environment: context, overload, planOf, config } = app;
    const rateLimits = context.service(RateLimits);
    const headers = new RateLimitHeaders(settings.rateLimitHeaders);
    const services = {
      context,
      rateLimits,
      overload,
      bodyLimit: settings.http.bodyLimit,
      clientAddress: new ClientAddress(settings.trustProxy, settings.clientIpHeader),
      headers,
      refusals: new Refusals(settings.refusalBody, headers),
    };
    this.limits = new HandlerLimits(services, new TransportErrors(), planOf);
    this.enhancers = new HandlerEnhancers(this.limits, config);
  }

  get clientAddress(): ClientAddress {
    return this.limits.services.clientAddress;
  }

  async bindMessageHandlers(): Promise<void> {
    const handlers = this.app.handlers.filter(({ transports }) =>
      transports.some((transport) => transport !== 'http'),
    );
    for (const handler of handlers) this.enhancers.bindMessageHandler(handler);
    await this.limits.transportErrors.load(new Set(handlers.flatMap((one) => one.transports)));
  }

  /** Called as soon as there is an adapter, before the app sets it up. */
  prepare(adapter: AbstractHttpAdapter): Platform | undefined {
    const { config, settings } = this.app;
    const { bodyLimit } = settings.http;
    if (!this.platforms.has(adapter)) {
      const type = adapter.getType();
      if (type === 'express')
        this.platforms.set(adapter, new ExpressPlatform(adapter, config, bodyLimit));
      if (type === 'fastify') this.platforms.set(adapter, new FastifyPlatform(adapter, bodyLimit));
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
    const { config, handlers, planOf, settings } = this.app;
    const { services } = this.limits;
    const addressUse = this.addressUse();
    services.clientAddress.adopt(platform.trustProxySetting(), addressUse);

    const routes = handlers.filter(({ transports }) => transports.includes('http'));
    for (const route of routes) {
      this.enhancers.bindRoute(route, planOf(route.handler));
      if (platform instanceof FastifyPlatform) markForFastify(route.handler);
    }
    const hasLimitedRoute = routes.some(({ handler }) => planOf(handler).rules.all.length > 0);
    platform.mountGate(new EarlyGate(services, planOf, hasLimitedRoute));
    const defaultFilter = new BaseExceptionFilter(adapter);
    config.addGlobalFilter(
      new RefusalFilter(this.limits, config.getGlobalFilters(), defaultFilter),
    );

    const server = adapter.getHttpServer() as Server;
    applyServerLimits(server, settings.http);
    if (addressUse !== 'none') rememberUpgrades(server);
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

function rememberUpgrades(server: Server): void {
  // Gateways are already attached. With none, a listener would change how Node answers an upgrade.
  if (server.listenerCount('upgrade') === 0) return;
  server.prependListener('upgrade', (request: IncomingMessage, socket: object) => {
    Object.assign(socket, { [UPGRADE_REQUEST]: request });
  });
}
