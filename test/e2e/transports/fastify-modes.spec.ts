import dns from 'node:dns';
import { once } from 'node:events';
import { connect } from 'node:http2';
import { expect, it, jest } from '@jest/globals';
import { Body, Controller, Post } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { Backpressure, RateLimit, ResilienceModule } from 'nestjs-breakwater';
import { bootApp } from '../../support/app.js';
import { RawClient } from '../../support/raw-client.js';

@Controller()
class Notes {
  @Post()
  @RateLimit({ limit: 3, window: '1m', count: 'successes' })
  @Backpressure()
  async write(@Body() note: unknown) {
    return note;
  }
}

const setup = {
  adapter: 'fastify' as const,
  controllers: [Notes],
  resilience: { http: { bodyLimit: 100, requestTimeout: '10s' } },
};
const NOTES = ['{}', JSON.stringify({ long: 'x'.repeat(200) }), '{}', '{}', '{}'];
const STATUSES = [201, 413, 201, 201, 429];
const headers = { 'content-type': 'application/json' };

it("works under Fastify's inject, which an app's own tests use", async () => {
  // `inject` requires an ESM-only parser, which Jest cannot load before Node 24. No cookie is sent.
  jest.mock('../../../node_modules/light-my-request/node_modules/cookie/dist/index.js', () => ({}));
  const { app } = await bootApp(setup);
  const statuses = [];
  for (const payload of NOTES) {
    statuses.push(
      (await (app as any).inject({ method: 'POST', url: '/', headers, payload })).statusCode,
    );
  }
  expect(statuses).toEqual(STATUSES);
});

it('works over HTTP/2', async () => {
  const { url } = await bootApp({ ...setup, adapterOptions: { http2: true } });
  const session = connect(url);
  const statuses = [];
  for (const note of NOTES) {
    const stream = session.request({ ':method': 'POST', ...headers }).end(note);
    statuses.push((await once(stream.resume(), 'response'))[0][':status']);
  }
  session.destroy();
  expect(statuses).toEqual(STATUSES);
});

it('limits the second server that Fastify starts for localhost', async () => {
  const { lookup } = dns;
  const addresses = ['127.0.0.1', '127.0.0.2'].map((address) => ({ address, family: 4 }));
  jest.spyOn(dns, 'lookup').mockImplementation(((host, options, done) => {
    if (host === 'localhost' && options.all) setImmediate(done, null, addresses);
    else lookup(host, options, done);
  }) as any);
  const imports = [ResilienceModule.forRoot({ http: { headersTimeout: '200ms' } })];
  const app = await NestFactory.create({ module: class {}, imports }, new FastifyAdapter(), {
    logger: false,
  });
  try {
    await app.listen(0, 'localhost');
    const client = await RawClient.connect(
      `http://127.0.0.2:${app.getHttpServer().address().port}`,
    );
    client.send('GET / HTTP/1.1\r\n');
    expect(await client.answer()).toMatch(/^HTTP\/1.1 408/);
  } finally {
    jest.restoreAllMocks();
    await app.close();
  }
});
