// Contenders in a real app each: helmet, CORS, cookie parsing and pino. It reports their ports, and
// then its CPU time whenever it is asked.
import 'reflect-metadata';
import { createRequire } from 'node:module';
import type { AddressInfo, Server } from 'node:net';
import { devNull } from 'node:os';
import fastifyCookie from '@fastify/cookie';
import fastifyHelmet from '@fastify/helmet';
import fastifyRateLimit from '@fastify/rate-limit';
import { Controller, Get, Injectable, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { rateLimit } from 'express-rate-limit';
import type { FastifyInstance } from 'fastify';
import helmet from 'helmet';
import {
  Backpressure,
  CircuitBreaker,
  ResilienceModule,
  enableGracefulShutdown,
} from 'nestjs-breakwater';
import { ResiliencePrometheusModule } from 'nestjs-breakwater/prometheus';
import { destination } from 'pino';
import { pinoHttp } from 'pino-http';
import { GATEWAYS } from '../outgoing/gateways.js';
import type { Setup } from './setup.js';

const cookieParser = createRequire(import.meta.url)('cookie-parser') as () => unknown;
const [platform = '', origin = '', ...names] = process.argv.slice(2);

type Rule = { limit: number; window: number };
const ONE: Rule = { limit: 1, window: 3_600_000 };
const PLENTY: Rule = { limit: 1_000_000_000, window: 3_600_000 };

/** With metrics on. A refusal has the IETF headers too, and an answer those that the peers send. */
function ours(globalRateLimit: Rule[], ietf = false): Setup {
  const module = ResilienceModule.forRoot({ globalRateLimit, rateLimitHeaders: { ietf } });
  return {
    imports: [module, ResiliencePrometheusModule.forRoot()],
    first: (_adapter, app) => enableGracefulShutdown(app),
  };
}

@Injectable()
class Payments {
  @Backpressure()
  @CircuitBreaker()
  async charge(): Promise<void> {
    await Promise.resolve();
  }
}

/** The provider is called once, since only that turns the async context on. */
function oursOnProvider(): Setup {
  return { ...ours([]), providers: [Payments], last: (app) => app.get(Payments).charge() };
}

function expressLimiter({ limit, window }: Rule): Setup {
  return { first: (app) => app.use(rateLimit({ limit, windowMs: window, validate: false })) };
}

function fastifyLimiter({ limit, window }: Rule): Setup {
  const rule = { max: limit, timeWindow: window };
  const errorResponseBuilder = () => ({ statusCode: 429, message: 'Too many requests' });
  return {
    async first(adapter) {
      const app = (adapter as FastifyAdapter).getInstance() as unknown as FastifyInstance;
      await app.register(fastifyRateLimit, { ...rule, global: false, errorResponseBuilder });
      app.addHook('onRequest', app.rateLimit());
    },
  };
}

const SETUPS: Record<string, () => Setup> = {
  'ours, refusing': () => ours([ONE], true),
  'express-rate-limit, refusing': () => expressLimiter(ONE),
  '@fastify/rate-limit, refusing': () => fastifyLimiter(ONE),
  ours: () => ours([PLENTY]),
  'express-rate-limit': () => expressLimiter(PLENTY),
  '@fastify/rate-limit': () => fastifyLimiter(PLENTY),
  'ours, on a provider': oursOnProvider,
  'no module': () => ({}),
  ...GATEWAYS,
};

async function serve(setup: Setup): Promise<Server> {
  const { first, last, answer, ...metadata } = setup;
  const products = { products: ['anchor', 'buoy'] };
  @Controller()
  class Routes {
    @Get('items') items() {
      return handler ? handler() : products;
    }
    @Post('items') upload() {
      return products;
    }
  }
  const stream = destination({ dest: devNull, sync: false });
  const adapter =
    platform === 'Express' ? new ExpressAdapter() : new FastifyAdapter({ logger: { stream } });
  const module = { module: class {}, ...metadata, controllers: [Routes] };
  const app = await NestFactory.create(module, adapter, { logger: false });
  await first?.(adapter, app);
  if (adapter instanceof FastifyAdapter) {
    await adapter.register(fastifyHelmet as never);
    await adapter.register(fastifyCookie as never);
  } else {
    app.use(pinoHttp({}, stream), helmet(), cookieParser());
  }
  app.enableCors({ origin: [origin] });
  await app.listen(0, '127.0.0.1');
  const handler = answer?.(app);
  await last?.(app);
  return app.getHttpServer() as Server;
}

const ports: number[] = [];
for (const name of names) {
  const setup = SETUPS[name]?.();
  if (!setup) throw new Error(`No contender is named ${name}`);
  const server = await serve(setup);
  ports.push((Object.assign(server, { keepAliveTimeout: 0 }).address() as AddressInfo).port);
}
process.send?.(ports);
process.on('message', () => process.send?.(process.cpuUsage()));
process.on('disconnect', () => process.exit());
