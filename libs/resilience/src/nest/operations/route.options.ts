import type { CanActivate, ModuleMetadata, Type } from '@nestjs/common';
import * as v from 'valibot';
import { accepting, type Schema } from '../../core/option-schemas.js';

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

export function readPath(value: unknown): string | undefined {
  const path = typeof value === 'string' ? value.trim() : '';
  return /^(\/|\/?[\w.~-]+(\/[\w.~-]+)*\/?)$/.test(path) ? path : undefined;
}

/** A guard class may set `canActivate` on its instances, so any class passes. */
function isGuard(value: unknown): boolean {
  if (typeof value === 'function') return value.prototype !== undefined;
  return typeof (value as Partial<CanActivate> | null)?.canActivate === 'function';
}

function listOf<Item>(expected: string, isItem: (value: unknown) => boolean) {
  const list: Schema<Item[]> = accepting(expected, (value) => {
    const items: unknown[] = [value].flat();
    return items.every(isItem) ? (items as Item[]) : undefined;
  });
  return v.optional(list, []);
}

export const routeAccessSchemas = {
  guard: listOf<RouteGuard>('a guard class, an object with canActivate, or a list', isGuard),
  imports: listOf<NonNullable<ModuleMetadata['imports']>[number]>(
    'a list of modules',
    (value) => Object(value) === value,
  ),
  decorators: listOf<MethodDecorator>(
    'a list of decorators',
    (value) => typeof value === 'function',
  ),
};
