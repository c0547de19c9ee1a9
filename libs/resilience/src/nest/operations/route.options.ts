import type { CanActivate, ModuleMetadata, Type } from '@nestjs/common';

export type RouteGuard = Type<CanActivate> | CanActivate;

/** Who may reach one of the package's own routes. */
export interface RouteAccessOptions {
  /** A guard or several, as for `@UseGuards`. Default: none. */
  guard?: RouteGuard | readonly RouteGuard[];
  /** Modules that export what a guard injects. Default: none. */
  imports?: ModuleMetadata['imports'];
  /** Decorators for the route, such as the `Public()` of the app's global guard. Default: none. */
  decorators?: readonly MethodDecorator[];
}
