import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Injectable, Post } from '@nestjs/common';
import { ApiOperation, ApiResponse, DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { Backpressure, CircuitBreaker, Deadline, Priority, RateLimit } from 'nestjs-breakwater';
import { ResiliencePrometheusModule } from 'nestjs-breakwater/prometheus';
import { documentRefusals } from 'nestjs-breakwater/swagger';
import { ADAPTERS, bootApp, type AppSetup } from '../../support/app.js';
import { statusesOf } from '../../support/http-client.js';

@Controller()
class PlainController {
  @Get('plain')
  plain() {}

  @Get('vital')
  @Priority('critical')
  vital() {}

  @Get('shadow')
  @RateLimit({ limit: 1, window: '1m', shadow: true })
  shadow() {}

  @Get(['limited', 'alias'])
  @ApiOperation({ operationId: 'renamed' })
  @RateLimit({ limit: 1, window: '1m' })
  limited() {}

  @Get('own')
  @ApiResponse({ status: 429, description: 'Slow down' })
  @RateLimit({ limit: 1, window: '1m', onStoreError: 'deny' })
  own() {}

  @Get('two')
  @RateLimit({ limit: 1, window: '1h' })
  @RateLimit({ limit: 100, window: '1d' })
  @RateLimit({ limit: () => 5, window: '1m' })
  two() {}

  @Post('jobs')
  @CircuitBreaker({ timeout: '1s' })
  @Backpressure({ respond: 'accepted', durable: false, timeout: '1s' })
  async jobs() {}
}

/** A provider whose one method has this decorator. */
function providerWith(decorator: MethodDecorator) {
  @Injectable()
  class Provider {
    @decorator
    async work() {}
  }
  return Provider;
}

const create = (app) => SwaggerModule.createDocument(app, new DocumentBuilder().build());

async function boot(setup: AppSetup = {}) {
  let document: any;
  const app = await bootApp({
    ...setup,
    controllers: [PlainController],
    imports: [ResiliencePrometheusModule],
    prepare: (app) => (document = documentRefusals(app.setGlobalPrefix('api'), () => create(app))),
  });
  const responses = (path: string) =>
    Object.values<any>(document.paths[`/api/${path}`])[0].responses;
  return { ...app, document, responses, statuses: (path) => Object.keys(responses(path)).join() };
}

describe.each(ADAPTERS)('on %s', (adapter) => {
  it("lists each route's refusals", async () => {
    const { statuses, responses, document } = await boot({ adapter });
    expect(['plain', 'shadow'].map(statuses)).toEqual(['200', '200']);
    expect(['limited', 'alias'].map(statuses)).toEqual(['200,429', '200,429']);
    expect(statuses('jobs')).toBe('202,503');
    expect(statuses('own')).toBe('429');
    expect(responses('own')[429]).toMatchObject({
      description: 'Slow down',
      headers: { 'Retry-After': {} },
    });
    expect(document.paths).not.toHaveProperty(['/api/metrics']);
  });

  it('documents the headers and body that are really sent', async () => {
    const app = await boot({ adapter });
    const { required, properties } = app.document.components.schemas.ResilienceRefusal;
    for (const status of [200, 429]) {
      const answer = await app.request('GET', '/api/limited');
      const sent = Object.keys(answer.headers).filter((name) => /ratelimit|retry/.test(name));
      const documented = Object.keys(app.responses('limited')[status].headers);
      expect(answer.status).toBe(status);
      expect(documented.map((name) => name.toLowerCase()).sort()).toEqual(sent.sort());
    }
    const fields = Object.keys((await app.request('GET', '/api/limited')).body);
    expect(fields).toEqual(expect.arrayContaining(required));
    expect(Object.keys(properties)).toEqual(expect.arrayContaining(fields));
    expect(await statusesOf(app, 1, 'POST', '/api/jobs')).toEqual([202]);
  });
});

it("follows the module's options, and leaves no trace for another document", async () => {
  const { app, statuses, responses, document } = await boot({
    resilience: {
      globalRateLimit: { limit: 5, window: '1m' },
      overload: true,
      rateLimitHeaders: { xRateLimit: false },
      refusalBody: ({ code }) => ({ code }),
    },
  });
  expect(['plain', 'vital'].map(statuses)).toEqual(['200,429,503', '200,429']);
  expect(Object.keys(responses('plain')[200].headers)).toEqual(['RateLimit-Policy', 'RateLimit']);
  expect(JSON.stringify(document)).not.toMatch(/ResilienceRefusal|x-breakwater/);
  expect(JSON.stringify(create(app))).not.toMatch(/Retry-After|x-breakwater/);
});

it.each([
  ['a breaker', CircuitBreaker(), ['circuit_open', 'timeout']],
  ['a breaker with a fallback', CircuitBreaker({ fallback: () => 'cached' }), []],
  ['a deadline', Deadline('1s'), ['timeout']],
  ['a limit', RateLimit({ limit: 1, window: '1m' }), ['rate_limited']],
  [
    'a queue',
    Backpressure({ timeout: '1s', overflow: 'drop-oldest' }),
    ['queue_full', 'queue_timeout', 'dropped', 'timeout'],
  ],
  ['jobs', Backpressure({ respond: 'accepted', durable: false, timeout: '1s' }), ['queue_full']],
])('lists on every route the refusals of a provider with %s', async (_, decorator, expected) => {
  const { responses } = await boot({ providers: [providerWith(decorator)] });
  const codes = (path: string) =>
    Object.values<any>(responses(path)).flatMap(({ content }) =>
      Object.keys(content?.['application/json'].examples ?? {}),
    );
  expect(['plain', 'vital'].map(codes)).toEqual([expected, expected]);
  // This route has answered before it can call anything.
  expect(codes('jobs')).toEqual(['circuit_open', 'queue_full']);
});

it("lists 504 under the module's deadline, and what an upstream can cause", async () => {
  const timed = await boot({ resilience: { deadline: '1s' } });
  expect(['plain', 'jobs'].map(timed.statuses)).toEqual(['200,504', '202,503']);

  const stock = { url: 'http://stock.invalid', rateLimit: { limit: 9, window: '1s' } };
  const { statuses, responses } = await boot({ resilience: { upstreams: { stock } } });
  expect(['plain', 'jobs'].map(statuses)).toEqual(['200,429,502,503,504', '202,503']);
  expect(responses('plain')[503].description).toMatch(/circuit_open.*overloaded/);
});

it('gives each fixed quota, with an example of what is really sent', async () => {
  const refusalContentType = 'application/problem+json';
  const app = await boot({ resilience: { refusalContentType } });
  await app.request('GET', '/api/two');
  const { body, headers } = await app.request('GET', '/api/two');
  const { description, content } = app.responses('two')[429];
  expect(description).toMatch(/Limits: 1\/1h, 100\/1d\. A limit depends on the caller/);
  expect(headers['content-type']).toContain(refusalContentType);
  expect(
    Object.values<any>(content[refusalContentType].examples).map(({ value }) => value),
  ).toEqual([
    { ...body, retryAfterSeconds: 1 },
    { ...body, retryAfterSeconds: 1, limit: '100/1d' },
  ]);
});
