import type { OnApplicationShutdown, OnModuleDestroy, OnModuleInit } from '@nestjs/common';
import type {
  AbstractHttpAdapter,
  ApplicationConfig,
  HttpAdapterHost,
  ModulesContainer,
} from '@nestjs/core';
import { ResilienceControl } from '../control/resilience-control.js';
import { ResilienceConfigError } from '../core/config-error.js';
import { Environment } from '../core/environment.js';
import { PolicyCatalogs } from '../core/policy-catalog.js';
import { OverloadGate } from '../policies/overload/overload-gate.js';
import { RedisStores } from '../redis/redis-stores.js';
import { EventLog } from '../telemetry/event-log.js';
import { UpstreamRegistry } from '../upstreams/upstream-registry.js';
import { appClasses, discoverHandlers } from './internals/container.js';
import { Binder } from './binding/binder.js';
import { openHost } from './decorators/policy-host.js';
import { Shutdown } from './lifecycle/shutdown.js';
import { POLICY_KINDS } from './policy-kinds.js';
import { parseResilienceSettings, type ResilienceSettings } from './resilience.settings.js';
import { TEST_HOOKS, type TestHooks } from './test-hooks.js';
import type { DiscoveredHandler } from './transports/handler-plan.js';
import { HandlerPlans } from './transports/handler-plans.js';
import { Transports } from './transports/transports.js';
import { unlessMocked } from './unless-mocked.js';

/** Everything that the library holds for one application, tied to Nest's lifecycle. */
export class Runtime implements OnModuleInit, OnModuleDestroy, OnApplicationShutdown {
  readonly environment: Environment;
  readonly catalogs: PolicyCatalogs;
  readonly control: ResilienceControl;
  readonly overload: OverloadGate | undefined;
  readonly binder: Binder;
  readonly upstreams: UpstreamRegistry;
  readonly handlers: readonly DiscoveredHandler[];
  readonly plans: HandlerPlans;
  readonly transports: Transports;
  readonly shutdown: Shutdown;
  private isBound = false;

  private constructor(
    readonly settings: ResilienceSettings,
    readonly testHooks: TestHooks | undefined,
    modules: ModulesContainer,
    config: ApplicationConfig,
    private readonly adapterHost: HttpAdapterHost,
  ) {
    const { maxKeys, jobContext, overload } = settings;
    const { clock, policiesOff, aroundMethod } = testHooks ?? {};
    const isTest = testHooks !== undefined;
    const environment = new Environment(clock, {
      maxKeys,
      jobContext,
      isTest,
      policiesOff,
      aroundMethod,
    });
    this.environment = environment;
    environment.service(EventLog);
    environment.provide(RedisStores, new RedisStores(environment, settings));
    this.overload = overload && !policiesOff ? new OverloadGate(environment, overload) : undefined;
    if (this.overload) environment.add(this.overload);
    this.catalogs = new PolicyCatalogs(POLICY_KINDS, settings, environment);
    this.control = new ResilienceControl(environment, this.catalogs);
    this.handlers = discoverHandlers(appClasses(modules));
    this.binder = new Binder(environment, this.catalogs, settings, modules);
    this.upstreams = new UpstreamRegistry(this.catalogs, environment);
    this.plans = new HandlerPlans(this.binder, settings);
    this.shutdown = new Shutdown(environment, settings);
    this.transports = new Transports({
      settings,
      environment,
      modules,
      overload: this.overload,
      config,
      handlers: this.handlers,
      planOf: this.plans.of,
    });
    adapterHost.init$.subscribe(() => {
      if (this.adapter) this.transports.prepare(this.adapter);
    });
  }

  static readonly create = async (
    options: unknown,
    modules: ModulesContainer,
    config: ApplicationConfig,
    adapterHost: HttpAdapterHost,
    testHooks: TestHooks | undefined,
  ): Promise<Runtime> => {
    if ([...modules.values()].filter((module) => module.hasProvider(Runtime)).length > 1) {
      throw new ResilienceConfigError(
        'ResilienceModule',
        'is set up more than once. It is global: call forRoot or forRootAsync in the root module alone',
      );
    }
    const settings = parseResilienceSettings(options);
    const hooks = unlessMocked(TEST_HOOKS, testHooks);
    const runtime = new Runtime(settings, hooks, modules, config, adapterHost);
    await runtime.transports.bindMessageHandlers();
    runtime.environment.add({ close: openHost(runtime.binder) });
    return runtime;
  };

  /** An application context or a microservice has none. */
  private get adapter(): AbstractHttpAdapter | null | undefined {
    return this.adapterHost.httpAdapter;
  }

  beforeRoutes(): Promise<void> {
    return this.closingOnError(() => {
      this.bindAll();
      if (this.adapter) this.transports.mount(this.adapter);
    });
  }

  onModuleInit(): Promise<void> {
    return this.closingOnError(() => {
      this.bindAll();
      return this.environment.start();
    });
  }

  startWork(): Promise<void> {
    return this.closingOnError(() => this.environment.startWork());
  }

  /** The app's own hooks, which ran since closing began, may have added work. */
  async onModuleDestroy(): Promise<void> {
    await this.shutdown.drain();
  }

  onApplicationShutdown(): Promise<void> {
    return this.shutdown.close();
  }

  private bindAll(): void {
    if (this.isBound) return;
    this.isBound = true;
    this.binder.bindAll();
    this.transports.bindSagas();
    for (const { handler, isDecorated } of this.handlers) if (isDecorated) this.plans.of(handler);
  }

  /** Nest closes nothing after a failed boot, and a connection would keep the process alive. */
  private async closingOnError(step: () => Promise<void> | undefined): Promise<void> {
    try {
      await step();
    } catch (error) {
      await this.shutdown.close();
      throw error;
    }
  }
}
