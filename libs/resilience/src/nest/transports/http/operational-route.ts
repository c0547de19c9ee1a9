import { SetMetadata, type Type } from '@nestjs/common';
import { headerValuesOf } from '../../internals/handlers.js';

const OPERATIONAL = 'nestjs-breakwater:operational';
const TERMINUS_SERVICE = 'HealthCheckService';

/**
 * Marks a health or metrics route: exempt from `globalRateLimit`, `overload` and bans, and still
 * served during shutdown. A route with a plain `@HealthCheck()` needs no mark.
 *
 * @example
 * \@Get('ping')
 * \@OperationalRoute()
 * ping() {}
 */
export function OperationalRoute(): ClassDecorator & MethodDecorator {
  return SetMetadata(OPERATIONAL, true);
}

/** @internal */
export function isOperational(owner: Type, method: object): boolean {
  return (
    [method, owner].some((target) => Reflect.hasMetadata(OPERATIONAL, target)) ||
    hasTerminusResponse(method) ||
    (hasTerminusHeader(method) && injectsTerminus(owner, 2))
  );
}

// `@HealthCheck()` has no mark of its own. By its options it leaves a Swagger response, a header
// that any route might set, or nothing.

function hasTerminusResponse(method: object): boolean {
  const responses = Reflect.getMetadata('swagger/apiResponse', method) as
    Partial<Record<number, { description?: string }>> | undefined;
  return responses?.[200]?.description?.includes('The Health Check is successful') ?? false;
}

function hasTerminusHeader(method: object): boolean {
  return headerValuesOf(method).includes('no-cache, no-store, must-revalidate');
}

function injectsTerminus(owner: Type, depth: number): boolean {
  const types = (Reflect.getMetadata('design:paramtypes', owner) ?? []) as (Type | undefined)[];
  return types.some(
    (type) =>
      type?.name === TERMINUS_SERVICE || (type && depth > 1 && injectsTerminus(type, depth - 1)),
  );
}
