import { Readable } from 'node:stream';
import serverlessExpress from '@codegenie/serverless-express';
import { afterEach, describe, expect, it } from '@jest/globals';
import { Controller, Get, StreamableFile, type INestApplication } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ExpressAdapter } from '@nestjs/platform-express';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Backpressure, RateLimit, ResilienceModule } from 'nestjs-breakwater';
import serverlessHttp from 'serverless-http';
import { useStores } from '../../support/stores.js';

@Controller()
class Routes {
  @Get('early') @RateLimit({ limit: 1, window: '1m' }) early() {}
  @Get('late') @RateLimit({ limit: 1, window: '1m', early: false }) late() {}
  @Get('file') @Backpressure({ concurrency: 1, maxWait: '5s' }) async file() {
    return new StreamableFile(Readable.from(['data']), { type: 'text/plain' });
  }
}

/** As API Gateway's HTTP API sends it. */
const eventFor = (path: string, sourceIp: string) => ({
  version: '2.0',
  rawPath: path,
  rawQueryString: '',
  headers: { host: 'api.example' },
  requestContext: { http: { method: 'GET', path, sourceIp } },
});

const HOSTS = {
  '@codegenie/serverless-express': [ExpressAdapter, (app) => (serverlessExpress as any)({ app })],
  'serverless-http on Express': [ExpressAdapter, (app) => serverlessHttp(app)],
  'serverless-http on Fastify': [
    FastifyAdapter,
    async (app) => serverlessHttp((await app.ready()).routing),
  ],
} as const;

describe.each(useStores())('in $name', ({ options }) => {
  let app: INestApplication;
  afterEach(() => app.close());

  it.each(Object.entries(HOSTS))('refuses under %s', async (_name, [Adapter, wrap]) => {
    const imports = [ResilienceModule.forRoot({ ...options(), trustProxy: false })];
    const adapter = new Adapter();
    const module = { module: class {}, imports, controllers: [Routes] };
    app = await (await NestFactory.create(module, adapter, { logger: false })).init();
    const handler = await wrap(adapter.getInstance());
    const get = (path: string, address = '192.0.2.1') => handler(eventFor(path, address), {});

    for (const path of ['/early', '/late']) {
      expect((await get(path)).statusCode).toBe(200);
      const { statusCode, headers, body } = await get(path);
      expect(statusCode).toBe(429);
      expect(JSON.parse(body).retryAfterSeconds).toBe(Number(headers['retry-after']));
      expect((await get(path, '192.0.2.2')).statusCode).toBe(200);
    }
    expect([(await get('/file')).body, (await get('/file')).body]).toEqual(['data', 'data']);
  });
});
