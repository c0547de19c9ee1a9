import type { IncomingHttpHeaders } from 'node:http';
import {
  All,
  applyDecorators,
  Controller,
  Get,
  Inject,
  Req,
  Res,
  SetMetadata,
  UseGuards,
  VERSION_NEUTRAL,
  type Type,
} from '@nestjs/common';
import { OperationalRoute } from '../transports/http/operational-route.js';
import type { RouteGuard } from './route.options.js';

export interface Content {
  readonly status?: number;
  readonly headers: Readonly<Record<string, string>>;
  readonly body: string;
}

/** What Express's request and Fastify's have in common. */
export interface RouteRequest {
  readonly method: string;
  readonly headers: IncomingHttpHeaders;
  readonly query: Readonly<Record<string, unknown>>;
  readonly body?: unknown;
  readonly ip?: string;
  readonly user?: unknown;
}

export interface ContentSource {
  contentFor(request: RouteRequest): Promise<Content>;
}

interface Route {
  readonly path: string;
  readonly guard: readonly RouteGuard[];
  readonly decorators: readonly MethodDecorator[];
  /** Whether it takes more than GET. */
  readonly actions?: boolean;
}

/** What Express's response and Fastify's reply have in common. */
interface Reply {
  status(code: number): unknown;
  header(name: string, value: string): unknown;
  send(body: Buffer): unknown;
}

/** A class of its own for each mount, since Nest keeps a path and guards on the class. */
export function routeController(route: Route, sourceToken: Type<ContentSource>): Type {
  @Controller({ path: route.path, version: VERSION_NEUTRAL })
  @OperationalRoute()
  @UseGuards(...route.guard)
  @SetMetadata('swagger/apiExcludeController', [true])
  class ResilienceController {
    constructor(@Inject(sourceToken) private readonly source: ContentSource) {}

    /** Sends the body itself, so that no interceptor of the app's wraps it in an envelope. */
    @applyDecorators(...route.decorators, route.actions ? All() : Get())
    async serve(@Req() request: RouteRequest, @Res() reply: Reply): Promise<void> {
      const { status = 200, headers, body } = await this.source.contentFor(request);
      reply.status(status);
      reply.header('cache-control', 'no-store');
      for (const [name, value] of Object.entries(headers)) reply.header(name, value);
      reply.send(Buffer.from(body));
    }
  }
  return ResilienceController;
}
