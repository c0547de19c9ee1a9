import { coverClass } from '../decorators/class-coverage.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import type { Declaration } from '../decorators/declarations.js';
import type { MethodSite } from '../decorators/method-site.js';
import { takesResponse } from './route-arguments.js';

// Checks that a decorator stands where it can work.

export function coveredSites(
  prototype: object,
  declarations: readonly Declaration[],
): Set<MethodSite> {
  const [first] = declarations;
  const covered = new Set(first ? coverClass(prototype) : []);
  if (!first || covered.size > 0) return covered;
  throw new ResilienceConfigError(
    first.place,
    `would protect nothing: ${prototype.constructor.name} has no handler and no async method`,
  );
}

export function refusePriority(declarations: readonly Declaration[]): void {
  const priority = declarations.find(({ decorator }) => decorator === 'Priority');
  if (!priority) return;
  throw new ResilienceConfigError(
    priority.place,
    'ranks HTTP routes only. In a queue, use the priority option of @Backpressure',
  );
}

export function refuseOwnResponse(site: MethodSite, methodName: string): void {
  if (!takesResponse(site)) return;
  throw new ResilienceConfigError(
    `${methodName} @Backpressure`,
    "respond 'accepted' answers before the method runs, so it cannot take @Res() or @Next()",
  );
}
