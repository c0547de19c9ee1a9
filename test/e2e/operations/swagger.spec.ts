import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Inject, Injectable, Post } from '@nestjs/common';
import { ApiOperation, ApiResponse, DocumentBuilder, SwaggerModule } from '@nestjs/swagger';
import { Backpressure, CircuitBreaker, Priority, RateLimit } from 'nestjs-breakwater';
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

@Injectable()
class Checkout {
  constructor(
    readonly shop: Shop,
    @Inject('url') readonly url: string,
    @Inject('none') readonly none: null,
  ) {}

  total() {}

  finish() {
    return this.shop.pay(false);
  }

  @CircuitBreaker({ fallback: () => 'cached' })
  async prices() {}

  @Backpressure({ timeout: '1s', overflow: 'drop-oldest' })
  async render() {}

  @Backpressure({ respond: 'accepted', durable: false, timeout: '1s' })
  async payLater() {
    await this.finish();
  }
}

const Wrapped = (): MethodDecorator => (_target, _key, descriptor: any) => {
  const original = descriptor.value;
  descriptor.value = function (...args) {
    return original.apply(this, args);
  };
};

@Controller()
class CheckoutController {
  constructor(readonly checkout: Checkout) {}

  @Post('checkout')
  pay() {
    return this.checkout.finish();
  }

  @Get('total')
  total() {
    return this.checkout.total();
  }

  @Get('prices')
  prices() {
    return this.checkout.prices();
  }

  @Get('render')
  render() {
    return this.checkout.render();
  }

  @Post('later')
  later() {
    return this.checkout.payLater();
  }

  @Get('dynamic')
  dynamic(name: string) {
    return this.checkout[name]();
  }

  @Get('wrapped')
  @Wrapped()
  wrapped() {
    return this.checkout.render();
  }
}

const create = (app) => SwaggerModule.createDocument(app, new DocumentBuilder().build());

async function boot(setup: AppSetup = {}) {
  let document: any;
  const app = await bootShop({
    ...setup,
    controllers: [PlainController, CheckoutController],
    providers: [
      Checkout,
      { provide: 'url', useFactory: () => 'text', inject: [Shop] },
      { provide: 'none', useValue: null },
    ],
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

it('lists only the refusals of the methods that a handler can call', async () => {
  const { responses } = await boot();
  const codes = (path: string) =>
    Object.values<any>(responses(path)).flatMap(({ content }) =>
      Object.keys(content?.['application/json'].examples ?? {}),
    );
  expect(['total', 'prices'].map(codes)).toEqual([[], []]);
  expect(codes('checkout')).toEqual(['circuit_open', 'timeout']);
  expect(codes('render')).toEqual(['queue_full', 'queue_timeout', 'dropped', 'timeout']);
  expect(codes('later')).toEqual(['queue_full']);
  expect(codes('jobs')).toEqual(['circuit_open', 'queue_full']);
  for (const unreadable of ['dynamic', 'wrapped']) {
    expect(codes(unreadable)).toEqual(expect.arrayContaining(codes('render')));
  }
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
