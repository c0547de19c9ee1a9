import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Injectable, Post } from '@nestjs/common';
import { ApiOperation, ApiResponse, DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { Backpressure, Priority, RateLimit } from 'nestjs-breakwater';
import { ResiliencePrometheusModule } from 'nestjs-breakwater/prometheus';
import { documentRefusals } from 'nestjs-breakwater/swagger';
import { ADAPTERS, type AppSetup } from '../../support/app.js';
import { statusesOf } from '../../support/http-client.js';
import { bootShop, Shop } from '../../support/observed-app.js';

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

  @Post('jobs')
  @Backpressure({ respond: 'accepted', durable: false })
  async jobs() {}
}

@Injectable()
class Checkout {
  constructor(readonly shop: Shop) {}
}

@Controller()
class CheckoutController {
  constructor(readonly checkout: Checkout) {}

  @Post('checkout')
  pay() {}
}

const create = (app) => SwaggerModule.createDocument(app, new DocumentBuilder().build());

async function boot(setup: AppSetup = {}) {
  let document: any;
  const app = await bootShop({
    ...setup,
    controllers: [PlainController, CheckoutController],
    providers: [Checkout],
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
    expect(statuses('checkout')).toBe('201,503,504');
    expect(statuses('jobs')).toBe('202,503,504');
    expect(statuses('own')).toBe('429,503');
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
