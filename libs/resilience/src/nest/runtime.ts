import type {
  OnApplicationBootstrap,
  OnApplicationShutdown,
  OnModuleDestroy,
  OnModuleInit,
} from '@nestjs/common';
import type {
  AbstractHttpAdapter,
  ApplicationConfig,
  HttpAdapterHost,
  ModulesContainer,
} from '@nestjs/core';
import { ResilienceConfigError } from '../core/config-error.js';
import type { TestHooks } from './test-hooks.js';
import type { DiscoveredHandler } from './transports/handler-enhancers.js';
import { HttpLayer } from './transports/http/http-layer.js';
import { appClasses, discoverHandlers } from './binding/app-classes.js';
import { Binder } from './binding/binder.js';
import { Features } from './binding/features.js';
import { parseResilienceSettings } from './resilience.settings.js';
import { Shutdown } from './lifecycle/shutdown.js';

/** Everything that the library holds for one application, tied to Nest's lifecycle. */
export class Runtime
  implements OnModuleInit, OnApplicationBootstrap, OnModuleDestroy, OnApplicationShutdown
{
  readonly binder: Binder;
  readonly handlers: readonly DiscoveredHandler[];
  readonly http: HttpLayer;
  readonly shutdown: Shutdown;

  private constructor(
    readonly features: Features,
    modules: ModulesContainer,
    config: ApplicationConfig,
    private readonly adapterHost: HttpAdapterHost,
  ) {
    const { settings, context, overload, rateLimits } = features;
    this.handlers = discoverHandlers(appClasses(modules));
    this.binder = new Binder(features, modules);
    this.shutdown = new Shutdown(features);
    this.http = new HttpLayer({
      settings,
      context,
      overload,
      config,
      rateLimits,
      handlers: this.handlers,
      planOf: this.binder.planOf,
    });
    adapterHost.init$.subscribe(() => {
      if (this.adapter) this.http.prepare(this.adapter);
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
    const features = new Features(parseResilienceSettings(options), testHooks);
    const runtime = new Runtime(features, modules, config, adapterHost);
    await runtime.http.bindMessageHandlers();
    return runtime;
  };

  /** An application context or a microservice has none. */
  private get adapter(): AbstractHttpAdapter | null | undefined {
    return this.adapterHost.httpAdapter;
  }

  beforeRoutes(): void {
    this.binder.bindAll();
    if (this.adapter) this.http.mount(this.adapter);
  }

  async onModuleInit(): Promise<void> {
    this.binder.bindAll();
    await this.closingOnError(this.features.start());
  }

  async onApplicationBootstrap(): Promise<void> {
    await this.closingOnError(this.features.startWorkers());
  }

  async onModuleDestroy(): Promise<void> {
    await this.shutdown.drain();
  }

  onApplicationShutdown(): Promise<void> {
    return this.shutdown.close();
  }

  /** Nest closes nothing after a failed boot, and a connection would keep the process alive. */
  private async closingOnError(step: Promise<void>): Promise<void> {
    try {
      await step;
    } catch (error) {
      await this.shutdown.close();
      throw error;
    }
  }
}
