// Contenders in a real app each: helmet, CORS, cookie parsing and pino. It reports their ports, and
// then its CPU time whenever it is asked.
import 'reflect-metadata';
import { once } from 'node:events';
import { createServer, type ServerResponse } from 'node:http';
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
import {
  Backpressure,
  CircuitBreaker,
  RateLimit,
  RateLimitedError,
  ResilienceModule,
} from 'nestjs-breakwater';
import { ResiliencePrometheusModule } from 'nestjs-breakwater/prometheus';
import { destination } from 'pino';
import { pinoHttp } from 'pino-http';

const cookieParser = createRequire(import.meta.url)('cookie-parser') as () => unknown;
const [platform = '', origin = '', ...names] = process.argv.slice(2);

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

/** The least that any limiter adds: its three headers. */
function headersAlone(): Setup {
  let remaining = PLENTY.limit;
  const set = (response: ServerResponse, next: () => void): void => {
    response.setHeader('x-ratelimit-limit', '1000000000');
    response.setHeader('x-ratelimit-remaining', `${--remaining}`);
    response.setHeader('x-ratelimit-reset', '1800000000');
    next();
  };
  return {
    first(adapter) {
      if (adapter instanceof ExpressAdapter) {
        adapter.use((_request: unknown, response: ServerResponse, next: () => void) => {
          set(response, next);
        });
      } else {
        (adapter.getInstance() as unknown as FastifyInstance).addHook(
          'onRequest',
          (_, reply, done) => {
            set(reply.raw, done);
          },
        );
      }
    },
  };
}

/** The least that a refusal like ours costs: Node's server, with no app and no limiter. */
async function serveRefusals(): Promise<Server> {
  const body = JSON.stringify(new RateLimitedError('floor', ONE.window, '1/1h').getResponse());
  const headers = {
    vary: 'Origin',
    'access-control-allow-origin': origin,
    'x-ratelimit-limit': '1',
    'x-ratelimit-remaining': '0',
    'x-ratelimit-reset': '1800000000',
    'ratelimit-policy': '"floor";q=1;w=3600',
    ratelimit: '"floor";r=0;t=3600',
    'retry-after': '3600',
    'content-type': 'application/json; charset=utf-8',
    'content-length': `${body.length}`,
  };
  const server = createServer((_request, response) => response.writeHead(429, headers).end(body));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return server;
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
  'headers alone': headersAlone,
  'no module': () => ({}),
};

async function serve(setup: Setup): Promise<Server> {
  const { onItems = applyDecorators(), onOther = applyDecorators(), first, ...metadata } = setup;
  const answer = { products: ['anchor', 'buoy'] };
  @Controller()
  class Routes {
    @Get('items') @onItems items() {
      return answer;
    }
    @Get('items/:id') item() {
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
  return app.getHttpServer() as Server;
}

const ports: number[] = [];
for (const name of names) {
  const setup = SETUPS[name]?.();
  if (!setup && name !== 'node:http, refusing') throw new Error(`No contender is named ${name}`);
  const server = await (setup ? serve(setup) : serveRefusals());
  ports.push((Object.assign(server, { keepAliveTimeout: 0 }).address() as AddressInfo).port);
}
process.send?.(ports);
process.on('message', () => process.send?.(process.cpuUsage()));
process.on('disconnect', () => process.exit());
