import { Inject, Module, Optional, type DynamicModule } from '@nestjs/common';
import * as v from 'valibot';
import { ResilienceConfigError } from '../core/config-error.js';
import { accepting, flag, optionsObject, parseOptions } from '../core/option-schemas.js';
import { ObserverModule } from '../nest/operations/observer.js';
import { routeController } from '../nest/operations/route-controller.js';
import type { RouteAccessOptions } from '../nest/operations/route.options.js';
import { readPath, routeAccessSchemas } from '../nest/operations/route.settings.js';
import { Dashboard } from './dashboard.js';

/** Give either `guard` or `public: true`. */
export interface DashboardOptions extends RouteAccessOptions {
  /** The route. Default: `'dashboard'`. */
  path?: string;
  /** States that the page needs no guard of its own. Default: `false`. */
  public?: boolean | string;
}

const PLACE = 'ResilienceDashboardModule';
const NEEDS_ACCESS =
  'shows the inside of the service, so it needs forRoot({ guard }), or forRoot({ public: true })';

const schema = v.pipe(
  optionsObject({
    path: v.optional(accepting("a path such as 'dashboard'", readPath), 'dashboard'),
    public: v.optional(flag, false),
    ...routeAccessSchemas,
  }),
  v.check((options) => options.public || options.guard.length > 0, NEEDS_ACCESS),
  v.check(
    (options) => !options.public || options.guard.length === 0,
    'has both a guard and public: true; give one of them',
  ),
);

/** Serves a live, read-only page about this instance. */
@Module({})
export class ResilienceDashboardModule {
  /** @internal */
  constructor(@Optional() @Inject(Dashboard) dashboard?: Dashboard) {
    if (!dashboard) throw new ResilienceConfigError(PLACE, NEEDS_ACCESS);
  }

  static forRoot(options: DashboardOptions = {}): DynamicModule {
    const settings = parseOptions(schema, options, PLACE);
    return {
      module: ResilienceDashboardModule,
      imports: [ObserverModule, ...settings.imports],
      providers: [Dashboard],
      controllers: [routeController(settings, Dashboard)],
    };
  }
}
