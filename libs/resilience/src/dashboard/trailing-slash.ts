import type { Type } from '@nestjs/common';
import { handlerRefOf } from '../nest/transports/handler-plan.js';

interface FastifyRoute {
  readonly method: string | string[];
  readonly url: string;
  readonly handler: object;
  readonly config?: object | undefined;
}

interface RouterOptions {
  readonly ignoreTrailingSlash?: boolean;
}

export interface Fastify {
  readonly initialConfig: RouterOptions & { readonly routerOptions?: RouterOptions };
  addHook(name: 'onRoute', hook: (route: FastifyRoute) => void): unknown;
  route(route: FastifyRoute): unknown;
}

/** Fastify takes `/path/` for another route, and Nest drops the slash from any that it adds. */
export function allowTrailingSlash(fastify: Fastify, controller: Type): void {
  const { ignoreTrailingSlash, routerOptions } = fastify.initialConfig;
  if (ignoreTrailingSlash || routerOptions?.ignoreTrailingSlash) return;
  fastify.addHook('onRoute', ({ method, url, handler, config }) => {
    if (method === 'HEAD' || url.endsWith('/') || handlerRefOf(handler)?.owner !== controller)
      return;
    fastify.route({ method, url: `${url}/`, handler, config });
  });
}
