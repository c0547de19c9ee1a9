import {
  Inject,
  Module,
  type DynamicModule,
  type FactoryProvider,
  type ModuleMetadata,
  type NestModule,
  type Provider,
  type Type,
} from '@nestjs/common';
import { ApplicationConfig, HttpAdapterHost, ModulesContainer } from '@nestjs/core';
import { QueueRegistry } from '../policies/backpressure/queue-registry.js';
import { LateHost } from './binding/late-host.js';
import type { ResilienceOptions } from './resilience.options.js';
import { Runtime } from './runtime.js';
import { CircuitRegistry } from '../policies/circuit-breaker/circuit-registry.js';
import { ResilienceConfigError } from '../core/config-error.js';
import { ResilienceEvents } from '../core/events.js';
import { POLICY_HOST } from './decorators/method-site.js';
import { TEST_HOOKS } from './test-hooks.js';
import { HANDLER_LIMITS } from './transports/rate-limit.guard.js';
import { EventLog } from '../telemetry/event-log.js';
import { RateLimiter } from '../policies/rate-limit/rate-limiter.js';

export interface ResilienceOptionsFactory {
  createResilienceOptions(): ResilienceOptions | Promise<ResilienceOptions>;
}

/** Give one of `useFactory`, `useClass` and `useExisting`. */
export interface ResilienceAsyncOptions extends Pick<ModuleMetadata, 'imports'> {
  useFactory?: FactoryProvider<ResilienceOptions>['useFactory'];
  inject?: FactoryProvider['inject'];
  useClass?: Type<ResilienceOptionsFactory>;
  useExisting?: Type<ResilienceOptionsFactory>;
}

const OPTIONS = Symbol('ResilienceOptions');

function fromRuntime(
  provide: FactoryProvider['provide'],
  useFactory: (runtime: Runtime) => unknown,
): FactoryProvider {
  return { provide, useFactory, inject: [Runtime] };
}

const SERVICES = [
  fromRuntime(RateLimiter, ({ features }) => new RateLimiter(features.rateLimits)),
  fromRuntime(CircuitRegistry, ({ features }) => new CircuitRegistry(features.circuits)),
  fromRuntime(QueueRegistry, ({ features }) => new QueueRegistry(features.queues)),
  fromRuntime(ResilienceEvents, ({ features }) => features.context.events),
  fromRuntime(EventLog, ({ features }) => new EventLog(features.context)),
  fromRuntime(HANDLER_LIMITS, ({ http }) => http.limits),
];

const RUNTIME_DEPENDENCIES = [
  OPTIONS,
  ModulesContainer,
  ApplicationConfig,
  HttpAdapterHost,
  { token: TEST_HOOKS, optional: true },
];

function optionsProviders(options: ResilienceAsyncOptions): Provider[] {
  const { useFactory, inject = [], useClass, useExisting } = options;
  if (useFactory) return [{ provide: OPTIONS, useFactory, inject }];
  const source = useClass ?? useExisting;
  if (!source) {
    const cause = 'needs useFactory, useClass or useExisting';
    throw new ResilienceConfigError('ResilienceModule.forRootAsync', cause);
  }
  const create = (factory: ResilienceOptionsFactory) => factory.createResilienceOptions();
  return [
    { provide: OPTIONS, useFactory: create, inject: [source] },
    ...(useClass ? [useClass] : []),
  ];
}

/** Import it once, in the root module. It is global. */
@Module({})
export class ResilienceModule implements NestModule {
  /** @internal */
  constructor(@Inject(Runtime) private readonly runtime: Runtime) {}

  static forRoot(options: ResilienceOptions = {}): DynamicModule {
    return globalModule([
      { provide: OPTIONS, useValue: options },
      { provide: Runtime, useFactory: Runtime.create, inject: RUNTIME_DEPENDENCIES },
      fromRuntime(POLICY_HOST, ({ binder }) => binder),
    ]);
  }

  static forRootAsync(options: ResilienceAsyncOptions): DynamicModule {
    const create = async (late: LateHost, ...rest: Parameters<typeof Runtime.create>) => {
      const runtime = await Runtime.create(...rest);
      late.host = runtime.binder;
      return runtime;
    };
    const providers = [
      ...optionsProviders(options),
      { provide: Runtime, useFactory: create, inject: [POLICY_HOST, ...RUNTIME_DEPENDENCIES] },
      { provide: POLICY_HOST, useClass: LateHost },
    ];
    return { ...globalModule(providers), imports: options.imports ?? [] };
  }

  /** Nest's one hook between the app's own set-up and the registration of its routes. */
  configure(): void {
    this.runtime.beforeRoutes();
  }
}

function globalModule(providers: Provider[]): DynamicModule {
  return {
    module: ResilienceModule,
    global: true,
    providers: [...providers, ...SERVICES],
    exports: [Runtime, POLICY_HOST, ...SERVICES.map(({ provide }) => provide)],
  };
}
