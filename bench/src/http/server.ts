// One contender in a real app: helmet, CORS, cookie parsing and pino. It reports its ports, and
// then its CPU time whenever it is asked.
import 'reflect-metadata';
import { createRequire } from 'node:module';
import type { AddressInfo, Server } from 'node:net';
import { devNull } from 'node:os';
import fastifyCookie from '@fastify/cookie';
import fastifyHelmet from '@fastify/helmet';
import fastifyRateLimit from '@fastify/rate-limit';
import { Controller, Get, Post, applyDecorators, type ModuleMetadata } from '@nestjs/common';
import { APP_GUARD, NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter, RouteConfig } from '@nestjs/platform-fastify';
import { ThrottlerGuard, ThrottlerModule } from '@nestjs/throttler';
import { rateLimit } from 'express-rate-limit';
import type { FastifyInstance } from 'fastify';
import helmet from 'helmet';
import { Backpressure, CircuitBreaker, RateLimit, ResilienceModule } from 'nestjs-breakwater';
import { ResiliencePrometheusModule } from 'nestjs-breakwater/prometheus';
import { destination } from 'pino';
import { pinoHttp } from 'pino-http';

const cookieParser = createRequire(import.meta.url)('cookie-parser') as () => unknown;
const [platform = '', name = '', origin = ''] = process.argv.slice(2);

type Rule = { limit: number; window: number };
const ONE: Rule = { limit: 1, window: 3_600_000 };
const PLENTY: Rule = { limit: 1_000_000_000, window: 3_600_000 };
/** Throttler scans a client's hits on each call. This keeps them to the few of a real client. */
const BRIEF_WINDOW_MS = 5;

interface Setup extends ModuleMetadata {
  onItems?: MethodDecorator;
  onOther?: MethodDecorator;
  /** Runs before the app's middleware is added, which is a limiter's best place. */
  first?(adapter: ExpressAdapter | FastifyAdapter): unknown;
}

/** With metrics on, and the headers that the peers send. */
function ours(globalRateLimit: Rule[], ietf = false): Setup {
  const module = ResilienceModule.forRoot({ globalRateLimit, rateLimitHeaders: { ietf } });
  return { imports: [module, ResiliencePrometheusModule.forRoot()] };
}

function throttler(limit: number, ttl: number): Setup {
  return {
    imports: [ThrottlerModule.forRoot([{ limit, ttl }])],
    providers: [{ provide: APP_GUARD, useClass: ThrottlerGuard }],
  };
}

function expressLimiter({ limit, window }: Rule): Setup {
  return { first: (app) => app.use(rateLimit({ limit, windowMs: window, validate: false })) };
}

function fastifyLimiter({ limit, window }: Rule, place: 'first' | 'route'): Setup {
  const rule = { max: limit, timeWindow: window };
  const errorResponseBuilder = () => ({ statusCode: 429, message: 'Too many requests' });
  return {
    ...(place === 'route' && { onItems: RouteConfig({ rateLimit: rule }) }),
    async first(adapter) {
      const app = (adapter as FastifyAdapter).getInstance() as unknown as FastifyInstance;
      await app.register(fastifyRateLimit, { ...rule, global: false, errorResponseBuilder });
      if (place === 'first') app.addHook('onRequest', app.rateLimit());
    },
  };
}

const SETUPS: Record<string, () => Setup> = {
  'ours, refusing': () => ours([ONE], true),
  'express-rate-limit, refusing': () => expressLimiter(ONE),
  '@fastify/rate-limit, refusing': () => fastifyLimiter(ONE, 'first'),
  ours: () => ours([PLENTY]),
  'ours, on the route': () => ({ ...ours([]), onItems: RateLimit(PLENTY) }),
  throttler: () => throttler(PLENTY.limit, BRIEF_WINDOW_MS),
  'express-rate-limit': () => expressLimiter(PLENTY),
  '@fastify/rate-limit': () => fastifyLimiter(PLENTY, 'first'),
  '@fastify/rate-limit, on the route': () => fastifyLimiter(PLENTY, 'route'),
  'ours, elsewhere': () => ({
    ...ours([]),
    onOther: applyDecorators(RateLimit(PLENTY), Backpressure(), CircuitBreaker()),
  }),
  'no module': () => ({}),
};

async function serve(setup: Setup): Promise<number> {
  const { onItems = applyDecorators(), onOther = applyDecorators(), first, ...metadata } = setup;
  const answer = { products: ['anchor', 'buoy'] };
  @Controller()
  class Routes {
    @Get('items') @onItems items() {
      return answer;
    }
    @Post('items') upload() {
      return answer;
    }
    @Get('other') @onOther async other() {
      return answer;
    }
  }
  const stream = destination({ dest: devNull, sync: false });
  const adapter =
    platform === 'Express' ? new ExpressAdapter() : new FastifyAdapter({ logger: { stream } });
  const module = { module: class {}, ...metadata, controllers: [Routes] };
  const app = await NestFactory.create(module, adapter, { logger: false });
  await first?.(adapter);
  if (adapter instanceof FastifyAdapter) {
    await adapter.register(fastifyHelmet as never);
    await adapter.register(fastifyCookie as never);
  } else {
    app.use(pinoHttp({}, stream), helmet(), cookieParser());
  }
  app.enableCors({ origin: [origin] });
  await app.listen(0, '127.0.0.1');
  const server = Object.assign(app.getHttpServer() as Server, { keepAliveTimeout: 0 });
  return (server.address() as AddressInfo).port;
}

const setup = SETUPS[name]?.();
if (!setup) throw new Error(`No contender is named ${name}`);
process.send?.({
  port: await serve(setup),
  // In the same process, since two processes differ by more than is to be measured.
  unprotectedPort: await serve({}),
});
process.on('message', () => process.send?.(process.cpuUsage()));
process.on('disconnect', () => process.exit());
