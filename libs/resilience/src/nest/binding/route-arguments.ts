import { Req } from '@nestjs/common';
import { ROUTE_ARGS_METADATA } from '@nestjs/common/constants.js';
import { RouteParamtypes } from '@nestjs/common/enums/route-paramtypes.enum.js';
import type { MethodSite } from '../decorators/method-site.js';

const { REQUEST, RESPONSE, NEXT } = RouteParamtypes;

function parametersOf({ prototype, key }: MethodSite): [string, { index: number }][] {
  const parameters = Reflect.getMetadata(ROUTE_ARGS_METADATA, prototype.constructor, key) as
    Record<string, { index: number }> | undefined;
  return Object.entries(parameters ?? {});
}

function takesAny(site: MethodSite, types: RouteParamtypes[]): boolean {
  return parametersOf(site).some(
    ([id, { index }]) =>
      index !== site.requestIndex && types.some((type) => id.startsWith(`${type}:`)),
  );
}

export function takesHttpObjects(site: MethodSite): boolean {
  return takesAny(site, [REQUEST, RESPONSE, NEXT]);
}

export function takesResponse(site: MethodSite): boolean {
  return takesAny(site, [RESPONSE, NEXT]);
}

/**
 * Has Nest pass the request after the handler's own arguments, where the wrapper takes it off
 * again. AsyncLocalStorage could carry it too, but would slow every promise in the process.
 */
export function askForRequest(site: MethodSite, signalIndex = -1): void {
  if (site.requestIndex !== undefined) return;
  const types = Reflect.getMetadata('design:paramtypes', site.prototype, site.key) as
    unknown[] | undefined;
  const indexes = parametersOf(site).map(([, { index }]) => index + 1);
  site.requestIndex = Math.max(
    types?.length ?? 0,
    site.original.length,
    signalIndex + 1,
    ...indexes,
  );
  Req()(site.prototype, site.key, site.requestIndex);
}
