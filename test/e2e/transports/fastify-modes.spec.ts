import { once } from 'node:events';
import { connect } from 'node:http2';
import { expect, it, jest } from '@jest/globals';
import { Body, Controller, Post } from '@nestjs/common';
import { Backpressure, RateLimit } from 'nestjs-breakwater';
import { bootApp } from '../../support/app.js';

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
