import {
  Inject,
  Module,
  Optional,
  type DynamicModule,
  type NestModule,
  type Type,
} from '@nestjs/common';
import { HttpAdapterHost } from '@nestjs/core';
import { ResilienceConfigError } from '../core/config-error.js';
import { parseOptions } from '../core/option-schemas.js';
import { Observer } from '../nest/operations/observer.js';
import { routeController } from '../nest/operations/route-controller.js';
import { StatusMonitor, StatusMonitorModule } from '../nest/operations/status-monitor.js';
import { handlerRefOf } from '../nest/transports/handler-plan.js';
import { Dashboard } from './dashboard.js';
import {
  dashboardSchema,
  NEEDS_ACCESS,
  PLACE,
  type DashboardOptions,
} from './dashboard.options.js';

const CONTROLLER = Symbol('DashboardController');

/**
 * Serves a live page about the fleet. Import it on every instance that should appear there.
 *
 * @example
 * ```ts
 * @Module({ imports: [ResilienceDashboardModule.forRoot({ guard: StaffGuard, actions: true })] })
 * export class OperationsModule {}
 * ```
 */
@Module({})
export class ResilienceDashboardModule implements NestModule {
  private readonly controller: Type;

  /** @internal */
  constructor(
    @Inject(HttpAdapterHost) private readonly adapterHost: HttpAdapterHost,
    @Optional() @Inject(CONTROLLER) controller?: Type,
  ) {
    if (!controller) throw new ResilienceConfigError(PLACE, NEEDS_ACCESS);
    this.controller = controller;
  }

  static forRoot(options: DashboardOptions = {}): DynamicModule {
    const settings = parseOptions(dashboardSchema, options, PLACE);
    const controller = routeController(settings, Dashboard);
    return {
      module: ResilienceDashboardModule,
      imports: [StatusMonitorModule, ...settings.imports],
      providers: [
        { provide: CONTROLLER, useFactory: () => controller },
        {
          provide: Dashboard,
          useFactory: ({ runtime }: Observer, monitor: StatusMonitor) =>
            new Dashboard(runtime, monitor, settings),
          inject: [Observer, StatusMonitor],
        },
      ],
      controllers: [controller],
    };
  }

  /** Nest calls it once the platform is known, before it reads the routes. */
  configure(): void {
    const adapter = this.adapterHost.httpAdapter;
    if (adapter.getType() === 'fastify')
      allowTrailingSlash(adapter.getInstance<Fastify>(), this.controller);
  }
}

interface FastifyRoute {
  readonly method: string | string[];
  readonly url: string;
  readonly handler: object;
  readonly config?: object | undefined;
}

interface RouterOptions {
  readonly ignoreTrailingSlash?: boolean;
}

interface Fastify {
  readonly initialConfig: RouterOptions & { readonly routerOptions?: RouterOptions };
  addHook(name: 'onRoute', hook: (route: FastifyRoute) => void): unknown;
  route(route: FastifyRoute): unknown;
}

/** Fastify takes `/path/` for another route, and Nest drops the slash from any that it adds. */
function allowTrailingSlash(fastify: Fastify, controller: Type): void {
  const { ignoreTrailingSlash, routerOptions } = fastify.initialConfig;
  if (ignoreTrailingSlash || routerOptions?.ignoreTrailingSlash) return;
  fastify.addHook('onRoute', ({ method, url, handler, config }) => {
    if (method === 'HEAD' || url.endsWith('/') || handlerRefOf(handler)?.owner !== controller)
      return;
    fastify.route({ method, url: `${url}/`, handler, config });
  });
}
