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
import { ResilienceControl } from '../control/resilience-control.js';
import { backpressure } from '../jobs/backpressure.kind.js';
import { QueueRegistry } from '../jobs/queue-registry.js';
import { circuitBreaker } from '../policies/circuit-breaker/circuit-breaker.kind.js';
import { RateLimits } from '../policies/rate-limit/rate-limits.js';
import { UpstreamRegistry } from '../upstreams/upstream-registry.js';
import { POLICY_HOST, type MethodSite, type PolicyHost } from './decorators/policy-host.js';
import { OutermostModule } from './lifecycle/outermost.module.js';
import { Policies } from './policies.js';
import type { ResilienceOptions } from './resilience.options.js';
import { Runtime } from './runtime.js';
import { CircuitRegistry } from '../policies/circuit-breaker/circuit-registry.js';
import { ResilienceConfigError } from '../core/config-error.js';
import { ResilienceEvents } from '../core/events.js';
import { TEST_HOOKS } from './test-hooks.js';
import { HANDLER_LIMITS } from './transports/rate-limit.guard.js';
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
  fromRuntime(RateLimiter, ({ environment }) => new RateLimiter(environment.service(RateLimits))),
  fromRuntime(CircuitRegistry, ({ catalogs }) => new CircuitRegistry(catalogs.of(circuitBreaker))),
  fromRuntime(QueueRegistry, ({ catalogs }) => new QueueRegistry(catalogs.of(backpressure))),
  fromRuntime(UpstreamRegistry, ({ upstreams }) => upstreams),
  fromRuntime(Policies, ({ catalogs, environment }) => new Policies(catalogs, environment)),
  fromRuntime(ResilienceEvents, ({ environment }) => environment.events),
  fromRuntime(ResilienceControl, ({ control }) => control),
  fromRuntime(HANDLER_LIMITS, ({ transports }) => transports.limits),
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

/**
 * The host under `forRootAsync`. It depends on nothing, so the options factory may inject a
 * provider that has decorated methods without the two waiting for each other.
 */
class LateHost implements PolicyHost {
  readonly token = POLICY_HOST;
  host: PolicyHost | undefined;

  call(site: MethodSite, self: object, args: unknown[]): unknown {
    return this.hostFor(site, self).call(site, self, args);
  }

  adopt(...[site, self, args, result]: Parameters<PolicyHost['adopt']>): unknown {
    return this.hostFor(site, self).adopt(site, self, args, result);
  }

  welcome(owner: object): void {
    this.host?.welcome(owner);
  }

  private hostFor(site: MethodSite, self: object): PolicyHost {
    if (this.host) return this.host;
    throw new ResilienceConfigError(
      `${self.constructor.name}.${site.key}`,
      'was called before ResilienceModule had its options. Call it from onModuleInit, or inject ' +
        'ResilienceEvents into the factory that calls it',
    );
  }
}

/**
 * Import it once, in the root module. It is global.
 *
 * @example
 * ResilienceModule.forRoot({ redis: process.env.REDIS_URL, prefix: 'shop', trustProxy: 1 })
 */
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

  /**
   * Takes its options from other providers.
   *
   * @example
   * ResilienceModule.forRootAsync({
   *   inject: [ConfigService],
   *   useFactory: (config: ConfigService) => ({ redis: config.get('REDIS_URL'), prefix: 'shop' }),
   * })
   */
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
    return globalModule(providers, options.imports);
  }

  /** Nest's one hook between the app's own set-up and the registration of its routes. */
  configure(): Promise<void> {
    return this.runtime.beforeRoutes();
  }
}

function globalModule(
  providers: Provider[],
  imports: ModuleMetadata['imports'] = [],
): DynamicModule {
  return {
    module: ResilienceModule,
    global: true,
    imports: [...imports, OutermostModule],
    providers: [...providers, ...SERVICES],
    exports: [Runtime, POLICY_HOST, ...SERVICES.map(({ provide }) => provide)],
  };
}
