import {
  applyDecorators,
  Controller,
  Get,
  Headers,
  Inject,
  Res,
  SetMetadata,
  UseGuards,
  VERSION_NEUTRAL,
  type Type,
} from '@nestjs/common';
import { OperationalRoute } from '../transports/http/operational-route.js';
import type { RouteGuard } from './route.options.js';

export interface Content {
  readonly headers: Readonly<Record<string, string>>;
  readonly body: string;
}

export interface ContentSource {
  contentFor(accept: string | undefined): Promise<Content>;
}

interface Route {
  readonly path: string;
  readonly guard: readonly RouteGuard[];
  readonly decorators: readonly MethodDecorator[];
}

/** What Express's response and Fastify's reply have in common. */
interface Reply {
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
    @Get()
    @applyDecorators(...route.decorators)
    async serve(@Res() reply: Reply, @Headers('accept') accept?: string): Promise<void> {
      const { headers, body } = await this.source.contentFor(accept);
      reply.header('cache-control', 'no-store');
      for (const [name, value] of Object.entries(headers)) reply.header(name, value);
      reply.send(Buffer.from(body));
    }
  }
  return ResilienceController;
}
