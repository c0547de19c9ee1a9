import * as v from 'valibot';
import { accepting, flag, optionsObject, syncCallback, type Flag } from '../core/option-schemas.js';
import type { RouteRequest } from '../nest/operations/route-controller.js';
import {
  readPath,
  routeAccessSchemas,
  type RouteAccessOptions,
} from '../nest/operations/route.options.js';

/** Give either `guard` or `public: true`. */
export interface DashboardOptions extends RouteAccessOptions {
  /** The route. Default: `'dashboard'`. */
  path?: string;
  /** Needs no guard, and shows no clients, actions or error texts. Default: `false`. */
  public?: Flag;
  /** Adds buttons that change the running fleet. Needs `guard`. Default: `false`. */
  actions?: Flag;
  /**
   * Names who is acting, for the log and the timeline. Default: the `email`, `username`, `name`,
   * `id` or `sub` of `request.user`, or the user of Basic authentication, with the address.
   */
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- the app's own request type
  operator?: (request: any) => string | undefined;
}

export const PLACE = 'ResilienceDashboardModule';
export const NEEDS_ACCESS =
  'shows the inside of the service, so it needs forRoot({ guard }), or forRoot({ public: true })';

export const dashboardSchema = v.pipe(
  optionsObject({
    path: v.optional(accepting("a path such as 'dashboard'", readPath), 'dashboard'),
    public: v.optional(flag, false),
    actions: v.optional(flag, false),
    operator: v.optional(syncCallback<(request: RouteRequest) => string | undefined>()),
    ...routeAccessSchemas,
  }),
  v.check((options) => options.public || options.guard.length > 0, NEEDS_ACCESS),
  v.check(
    (options) => !options.public || options.guard.length === 0,
    'has both a guard and public: true; give one of them',
  ),
  v.check(
    (options) => !options.actions || options.guard.length > 0,
    'actions change the running fleet, so they need a guard',
  ),
);

export type DashboardSettings = v.InferOutput<typeof dashboardSchema>;
