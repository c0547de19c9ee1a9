import 'reflect-metadata';
import type { Server } from 'node:http';
import { applyDecorators, Controller, Get, Inject, Param, Post } from '@nestjs/common';
import type { INestApplication } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Backpressure, Priority, ResilienceModule, UpstreamRegistry } from 'nestjs-breakwater';
import { ResilienceTestingModule } from 'nestjs-breakwater/testing';
import { plain, type Contender, type Service } from './peers.js';
import type { Send, World } from './services.js';

function controllerOf({ handler }: Service, onStock: MethodDecorator[]) {
  @Controller()
  class Routes {
    constructor(@Inject(UpstreamRegistry) private readonly upstreams: UpstreamRegistry) {}

    private readonly send: Send = (method, path) =>
      this.upstreams.get('next').json(path, { method });

    @Get('browse/:kind') browse(@Param('kind') kind: string) {
      return this.run('browse', kind);
    }
    @Post('browse/:kind') order(@Param('kind') kind: string) {
      return this.run('browse', kind);
    }
    @Get('light/:kind') light(@Param('kind') kind: string) {
      return this.run('light', kind);
    }
    @Get('checkout/:kind') @Priority('high') quote(@Param('kind') kind: string) {
      return this.run('checkout', kind);
    }
    @Post('checkout/:kind') @Priority('high') pay(@Param('kind') kind: string) {
      return this.run('checkout', kind);
    }
    @Get('stock/:kind') @applyDecorators(...onStock) stock(@Param('kind') kind: string) {
      return this.run('stock', kind);
    }
    @Post('stock/:kind') @applyDecorators(...onStock) reserve(@Param('kind') kind: string) {
      return this.run('stock', kind);
    }

    private async run(route: string, kind: string): Promise<object> {
      await handler(route, kind, this.send);
      return {};
    }
  }
  return Routes;
}

/**
 * With no `queue`, a gateway has a deadline, each caller an upstream, and the pods nothing. With one,
 * the deadline is also passed on, and each pod has a queue of the pool's size or an adaptive one.
 */
export function ours(world: World, queue?: 'known' | 'adaptive'): Contender {
  const { system, clock } = world;
  const apps: INestApplication[] = [];
  const bare = plain(world);
  return {
    async serve(service) {
      const { role, next } = service;
      const isBare = role === 'pod' ? !queue : role === 'middle' && system.hasBareMiddle;
      if (isBare) return bare.serve(service);
      const imports = [
        ResilienceModule.forRoot({
          ...(role === 'gateway' && { deadline: system.deadlineMs }),
          ...(role !== 'gateway' && queue && { trustCallers: ['loopback'], trustProxy: false }),
          upstreams: next.length > 0 ? { next: { url: next, propagate: !!queue } } : {},
          queues: { pool: { concurrency: queue === 'adaptive' ? queue : system.pool } },
          shutdownTimeout: 0,
        }),
        ResilienceTestingModule.forRoot({ clock }),
      ];
      const controllers = [controllerOf(service, role === 'pod' ? [Backpressure('pool')] : [])];
      const adapter = new FastifyAdapter();
      const app = await NestFactory.create({ module: class {}, imports, controllers }, adapter, {
        logger: false,
      });
      apps.push(await app.init());
      await adapter.getInstance().ready();
      const server = app.getHttpServer() as Server;
      return (request, response) => server.emit('request', request, response);
    },
    close: () => Promise.all(apps.map((app) => app.close())),
  };
}
