import { HOST_METADATA } from '@nestjs/common/constants.js';
import { pathToRegexp } from 'path-to-regexp';
import type { HandlerRef } from '../handler-plan.js';
import type { Request } from './messages.js';

type Host = string | RegExp;

export type RequestFilter = (request: Request) => boolean;

/** Whether a request is for a controller's `host`, as Nest decides it only after the body is read. */
export function hostFilterOf({ owner }: HandlerRef): RequestFilter | undefined {
  const hosts = Reflect.getMetadata(HOST_METADATA, owner) as Host | Host[] | undefined;
  if (!hosts) return undefined;
  const patterns = [hosts]
    .flat()
    .map((host) => (typeof host === 'string' ? pathToRegexp(host).regexp : host));
  return (request) => {
    const { hostname = '' } = request as { hostname?: string };
    return patterns.some((pattern) => hostname.search(pattern) >= 0);
  };
}
