// Runs the examples of the reference pages, and checks what the pages say of them.
import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { createServer, type RequestListener } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join, resolve } from 'node:path';
import { afterAll, describe, expect, it, jest } from '@jest/globals';
import { Controller, Get } from '@nestjs/common';
import { APP_GUARD } from '@nestjs/core';
import { ClientTCP } from '@nestjs/microservices';
import { SkipThrottle, ThrottlerGuard, ThrottlerModule } from '@nestjs/throttler';
import { CircuitRegistry, Policies, SkipRateLimit } from 'nestjs-breakwater';
import { bootApp, type AppSetup } from '../../support/app.js';
import { blocksOf, writeExamples } from '../../support/examples.js';
import { freePort } from '../../support/free-port.js';
import { statusesOf } from '../../support/http-client.js';
import { eventually } from '../../support/wait.js';

const FOLDER = resolve('test/neighbours/.examples/reference');

function example(page: string, name: string) {
  writeExamples(`docs/${page}.md`, join(FOLDER, page));
  return import(join(FOLDER, page, `${name}.ts`));
}

let answer: RequestListener;
const dependency = createServer((request, response) => answer(request, response));
await once(dependency.listen(0, '127.0.0.1'), 'listening');
const url = `http://127.0.0.1:${(dependency.address() as AddressInfo).port}`;
const env = { PRICES_URL: url, PROVIDER_URL: url, RATES_URL: url, REVIEWS_URL: url, REDIS_URL: '' };
jest.replaceProperty(process, 'env', { ...process.env, ...env });

/** The dependency gives these statuses in turn, and then repeats the last. */
function answerWith(...statuses: number[]) {
  let calls = 0;
  return (answer = jest.fn<RequestListener>((_request, response) => {
    const status = statuses[calls++] ?? statuses.at(-1);
    response.writeHead(status).end(status === 200 ? '7' : 'Sorry');
  }));
}

async function provide(provider: any, setup: AppSetup = {}): Promise<any> {
  return (await bootApp({ providers: [provider], ...setup })).get(provider);
}

afterAll(() => {
  dependency.close().closeAllConnections();
  jest.restoreAllMocks();
  rmSync(FOLDER, { recursive: true });
});

it.each([
  ['options', 'rates', 'Rates', 'get'],
  ['retry', 'rates', 'Rates', 'latest'],
  ['cancellation', 'reviews', 'Reviews', 'of'],
  ['cancellation', 'currencies', 'Currencies', 'rates'],
  ['moving-from-bottleneck', 'provider', 'Provider', 'lookUp'],
])('%s: %s reads the answer, and keeps a 503 a 503', async (page, file, name, method) => {
  const instance = await provide((await example(page, file))[name]);
  answerWith(200);
  expect(await instance[method]('a')).toBe(7);
  answerWith(503);
  await expect(instance[method]('a')).rejects.toMatchObject({ status: 503 });
});

it("options: two methods share the module's circuit", async () => {
  const { AppModule } = await example('options', 'app.module');
  const { Payments } = await example('options', 'payments');
  const app = await bootApp({ imports: [AppModule], providers: [Payments], resilience: false });
  app.get(CircuitRegistry).get('payments').forceOpen();
  for (const method of ['charge', 'refund']) {
    await expect(app.get(Payments)[method]('1')).rejects.toMatchObject({ code: 'circuit_open' });
  }
});

it('circuit-breaker: the fallback answers for a failure, and not for a 404', async () => {
  const prices = await provide((await example('circuit-breaker', 'prices')).Prices);
  answerWith(200, 500, 404);
  expect(await prices.price('a')).toEqual({ sku: 'a', price: 7 });
  expect(await prices.price('a')).toEqual({ sku: 'a', price: null });
  await expect(prices.price('a')).rejects.toMatchObject({ status: 404 });
});

it('retry: a 503 is tried again, and a 404 is not', async () => {
  const rates = await provide((await example('retry', 'rates')).Rates);
  const calls = answerWith(503, 404, 200);
  await expect(rates.latest()).rejects.toMatchObject({ status: 404 });
  expect(calls).toHaveBeenCalledTimes(2);
});

it('retry: a download gets round a mirror whose circuit is open', async () => {
  const { Mirrors } = await example('retry', 'mirrors');
  const app = await bootApp({ providers: [Mirrors] });
  app.get(CircuitRegistry).get('mirrors', 'eu').forceOpen();
  expect(await app.get(Mirrors).download('map')).toBe('map from us');
});

it('failures: declined cards open no circuit', async () => {
  const { Billing, CardDeclined } = await example('failures', 'billing');
  const billing = await provide(Billing);
  for (let i = 0; i < 7; i++) await expect(billing.charge()).rejects.toThrow(CardDeclined);
});

it.each([
  [503, 600],
  [500, 1],
])('failures: a %d with Retry-After: 600 opens a circuit for %d s', async (status, seconds) => {
  const { getJson } = await example('failures', 'get-json');
  const policies = (await bootApp({})).get(Policies);
  const get = policies.wrap({ circuit: { consecutiveFailures: 1 } }, () => getJson(url));
  answer = (_request, response) => response.writeHead(status, { 'retry-after': 600 }).end();
  await expect(get()).rejects.toMatchObject({ status });
  await expect(get()).rejects.toMatchObject({ code: 'circuit_open', retryAfterSeconds: seconds });
});

it("cancellation: the route's timeout aborts the provider's fetch", async () => {
  const { Products, Reviews } = await example('cancellation', 'reviews');
  const app = await bootApp({ providers: [Reviews], controllers: [Products] });
  const closed = jest.fn();
  answer = (_request, response) => void response.on('close', closed);
  expect((await app.request('GET', '/products/a/reviews')).status).toBe(504);
  await eventually(() => expect(closed).toHaveBeenCalled());
});

it('refusals: the answer is problem+json', async () => {
  const { options } = await example('refusals', 'options');
  const resilience = { ...options, globalRateLimit: { limit: 0, window: '1m' } };
  const { body } = await (await bootApp({ resilience })).request('GET', '/a');
  expect(body).toEqual({ title: 'Too many requests', status: 429, instance: '/a' });
});

it('refusals: the third event stream gets 503, until a client leaves', async () => {
  const { TickerController } = await example('refusals', 'ticker');
  const app = await bootApp({ controllers: [TickerController] });
  const open = () => fetch(`${app.url}/ticker`);
  const streams = [...(await Promise.all([open(), open()])), await open()];
  expect(streams.map(({ status }) => status)).toEqual([200, 200, 503]);
  await Promise.all(streams.map(({ body }) => body.cancel()));
  await eventually(async () => {
    const { status, body } = await open();
    await body.cancel();
    expect(status).toBe(200);
  });
});

it('transports: the fourth receipt waits', async () => {
  const { Receipts } = await example('transports', 'receipts');
  const mailedAt: number[] = [];
  const log = jest.spyOn(console, 'log').mockImplementation(() => mailedAt.push(performance.now()));
  const options = { host: '127.0.0.1', port: await freePort() };
  await bootApp({
    controllers: [Receipts],
    prepare: (app) => {
      app.connectMicroservice({ options }, { inheritAppConfig: true });
      return app.startAllMicroservices();
    },
  });
  const client = new ClientTCP(options);
  try {
    for (const id of 'abcd') client.emit('order.paid', { id });
    await eventually(() => expect(mailedAt).toHaveLength(4));
    expect(mailedAt[3] - mailedAt[0]).toBeGreaterThan(500);
  } finally {
    client.close();
    log.mockRestore();
  }
});

it('testing: the example passes', async () => {
  await expect(example('testing', 'circuit.test')).resolves.toBeDefined();
});

it('swagger: the document lists a limit', async () => {
  @Controller()
  class Routes {
    @Get('a') read() {}
  }
  const app = await bootApp({
    controllers: [Routes],
    resilience: { globalRateLimit: { limit: 5, window: '1m' } },
    prepare: (await example('swagger', 'docs')).setUpDocs,
  });
  const { body } = await app.request('GET', '/docs-json');
  expect(Object.keys(body.paths['/a'].get.responses)).toEqual(['200', '429']);
});

it('moving-from-nestjs-resilience: the route retries, and then falls back', async () => {
  const moved = await example('moving-from-nestjs-resilience', 'stock.controller');
  const count = jest.fn(() => Promise.reject(new Error('The warehouse is down')));
  const providers = [{ provide: moved.Warehouse, useValue: { count } }];
  const app = await bootApp({ providers, controllers: [moved.StockController] });
  expect((await app.request('GET', '/stock/a')).body).toEqual({ inStock: null });
  expect(count).toHaveBeenCalledTimes(2);
});

describe('moving-from-throttler, beside the real throttler', () => {
  @Controller()
  class Routes {
    @Get('a') a() {}
    @Get('b') b() {}
    @Get('free') @SkipThrottle({ short: true }) @SkipRateLimit('short') free() {}
  }
  const controllers = [Routes];
  const throttlers = [
    { name: 'short', limit: 3, ttl: 10_000 },
    { name: 'long', limit: 100, ttl: 600_000 },
  ];
  const theirs = (options = {}) =>
    bootApp({
      controllers,
      imports: [ThrottlerModule.forRoot({ throttlers, ...options })],
      providers: [{ provide: APP_GUARD, useClass: ThrottlerGuard }],
      resilience: false,
    });
  const ours = async (options = {}) => {
    const perRoute = await example('moving-from-throttler', 'per-route.options');
    return bootApp({ controllers, resilience: { ...perRoute.options, ...options } });
  };
  const refusalOf = async (app: Awaited<ReturnType<typeof bootApp>>) => {
    await statusesOf(app, 3, 'GET', '/a');
    return (await app.request('GET', '/a')).body;
  };

  it('named limits count for each route', async () => {
    for (const app of [await theirs(), await ours()]) {
      expect(await statusesOf(app, 4, 'GET', '/a')).toEqual([200, 200, 200, 429]);
      expect(await statusesOf(app, 4, 'GET', '/b')).toEqual([200, 200, 200, 429]);
      expect(await statusesOf(app, 4, 'GET', '/free')).toEqual([200, 200, 200, 200]);
    }
  });

  it('each refuses with the text that the page shows', async () => {
    const shown = JSON.parse(blocksOf('docs/moving-from-throttler.md', 'json')[0]);
    const retryAfterSeconds = expect.closeTo(10, -1);
    expect(await refusalOf(await ours())).toEqual({ ...shown, retryAfterSeconds });
    expect(await refusalOf(await theirs())).toEqual({
      statusCode: 429,
      message: 'ThrottlerException: Too Many Requests',
    });
  });

  it('refusalBody gives what a function as errorMessage gave', async () => {
    const { options } = await example('moving-from-throttler', 'message.options');
    const errorMessage = (_context, detail) => `Try again in ${detail.timeToBlockExpire} seconds`;
    const body = { statusCode: 429, message: expect.stringMatching(/^Try again in \d+ seconds$/) };
    expect(await refusalOf(await theirs({ errorMessage }))).toEqual(body);
    expect(await refusalOf(await ours(options))).toEqual(body);
  });
});
