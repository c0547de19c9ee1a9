// One contender's server. It reports its ports, and then its CPU time whenever it is asked.
import 'reflect-metadata';
import type { AddressInfo, Server } from 'node:net';
import fastifyRateLimit from '@fastify/rate-limit';
import {
  Controller,
  Get,
  Post,
  UseGuards,
  applyDecorators,
  type DynamicModule,
} from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Throttle, ThrottlerGuard, ThrottlerModule } from '@nestjs/throttler';
import { rateLimit } from 'express-rate-limit';
import { RateLimit, ResilienceModule } from 'nestjs-breakwater';
import { ResiliencePrometheusModule } from 'nestjs-breakwater/prometheus';

const WINDOW_MS = 3_600_000;
const PLENTY = 1_000_000_000;
/** Throttler scans a client's hits on each call. This keeps them to the few of a real client. */
const BRIEF_WINDOW_MS = 5;

interface Contender {
  imports: DynamicModule[];
  limit(limit: number, windowMs: number): MethodDecorator;
  prepare?(adapter: ExpressAdapter | FastifyAdapter): unknown;
}

const unprotected: Contender = { imports: [], limit: () => applyDecorators() };

function ours(ietf: boolean): Contender {
  return {
    imports: [
      ResilienceModule.forRoot({ rateLimitHeaders: { ietf } }),
      ResiliencePrometheusModule.forRoot(),
    ],
    limit: (limit, window) => RateLimit({ limit, window }),
  };
}

function throttler(): Contender {
  return {
    imports: [ThrottlerModule.forRoot([{ limit: PLENTY, ttl: WINDOW_MS }])],
    limit: (limit, ttl) =>
      applyDecorators(UseGuards(ThrottlerGuard), Throttle({ default: { limit, ttl } })),
  };
}

const allowOrigins: Contender['prepare'] = (adapter) => adapter.enableCors({});

const CONTENDERS: Record<string, () => Contender> = {
  ours: () => ours(false),
  'ours, all headers': () => ours(true),
  'ours, with CORS': () => ({ ...ours(false), prepare: allowOrigins }),
  throttler,
  'throttler, with CORS': () => ({ ...throttler(), prepare: allowOrigins }),
  'express-rate-limit': () => ({
    ...unprotected,
    prepare: (adapter) =>
      adapter.use(rateLimit({ limit: 1, windowMs: WINDOW_MS, validate: false })),
  }),
  '@fastify/rate-limit': () => ({
    ...unprotected,
    prepare: (adapter) =>
      (adapter as FastifyAdapter).register(
        fastifyRateLimit as never,
        {
          max: 1,
          timeWindow: WINDOW_MS,
          errorResponseBuilder: () => ({ statusCode: 429, message: 'Too many requests' }),
        } as never,
      ),
  }),
};

async function serve(platform: string, { imports, limit, prepare }: Contender): Promise<number> {
  const answer = { products: ['anchor', 'buoy'] };
  @Controller()
  class Routes {
    @Get('bare') bare() {
      return answer;
    }
    @Get('allowed') @limit(PLENTY, BRIEF_WINDOW_MS) allowed() {
      return answer;
    }
    @Get('refused') @limit(1, WINDOW_MS) refused() {
      return answer;
    }
    @Post('refused') @limit(1, WINDOW_MS) upload() {
      return answer;
    }
  }
  const adapter = platform === 'Express' ? new ExpressAdapter() : new FastifyAdapter();
  const module = { module: class {}, imports, controllers: [Routes] };
  const app = await NestFactory.create(module, adapter, { logger: false });
  await prepare?.(adapter);
  await app.listen(0, '127.0.0.1');
  const server = Object.assign(app.getHttpServer() as Server, { keepAliveTimeout: 0 });
  return (server.address() as AddressInfo).port;
}

const [platform = '', name = ''] = process.argv.slice(2);
const contender = CONTENDERS[name]?.();
if (!contender) throw new Error(`No contender is named ${name}`);
process.send?.({
  port: await serve(platform, contender),
  // In the same process, since two processes differ by more than is to be measured.
  unprotectedPort: await serve(platform, unprotected),
});
process.on('message', () => process.send?.(process.cpuUsage()));
process.on('disconnect', () => process.exit());
