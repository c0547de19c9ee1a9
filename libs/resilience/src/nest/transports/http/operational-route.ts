import { SetMetadata, type Type } from '@nestjs/common';
import { HEADERS_METADATA, PATH_METADATA } from '@nestjs/common/constants.js';

const OPERATIONAL = 'nestjs-breakwater:operational';

/**
 * Marks a health or metrics route: exempt from `globalRateLimit` and `overload`, and still served
 * during shutdown. A route with Terminus's `@HealthCheck()` needs no mark.
 */
export function OperationalRoute(): ClassDecorator & MethodDecorator {
  return SetMetadata(OPERATIONAL, true);
}

/** @internal */
export function isOperational(owner: Type, method: object): boolean {
  const marked = [method, owner].some((target) => Reflect.hasMetadata(OPERATIONAL, target));
  return marked || isTerminusCheck(owner, method);
}

/**
 * `@HealthCheck()` leaves no mark of its own: only a Swagger response, if Swagger is installed,
 * and a header. Any route might set that header, so by itself it exempts nothing.
 */
function isTerminusCheck(owner: Type, method: object): boolean {
  const responses = Reflect.getMetadata('swagger/apiResponse', method) as
    Partial<Record<number, { description?: string }>> | undefined;
  if (responses?.[200]?.description?.includes('The Health Check is successful')) return true;

  const headers = (Reflect.getMetadata(HEADERS_METADATA, method) ?? []) as { value: unknown }[];
  if (!headers.some(({ value }) => value === 'no-cache, no-store, must-revalidate')) return false;
  const path = [owner, method].map((target) => String(Reflect.getMetadata(PATH_METADATA, target)));
  return injectsTerminus(owner, 2) || /(^|\/)(health|live|ready)z?(\/|$)/.test(path.join('/'));
}

function injectsTerminus(owner: Type, depth: number): boolean {
  const types = (Reflect.getMetadata('design:paramtypes', owner) ?? []) as (Type | undefined)[];
  return types.some(
    (type) =>
      type?.name === 'HealthCheckService' ||
      (type && depth > 1 && injectsTerminus(type, depth - 1)),
  );
}
