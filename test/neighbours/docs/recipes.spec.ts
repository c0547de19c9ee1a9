import { once } from 'node:events';
import { rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { join, resolve } from 'node:path';
import { afterAll, afterEach, beforeAll, describe, expect, it, jest } from '@jest/globals';
import { BullModule, getQueueToken } from '@nestjs/bullmq';
import { Controller, Get, Logger, Module } from '@nestjs/common';
import { APP_GUARD, NestFactory } from '@nestjs/core';
import { QueueRegistry, ResilienceModule } from 'nestjs-breakwater';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { writeExamples } from '../../support/examples.js';
import { send, statusesOf } from '../../support/http-client.js';
import { RedisServer } from '../../support/redis-server.js';
import { eventually } from '../../support/wait.js';

const FOLDER = resolve('test/neighbours/.examples/recipes');
writeExamples('docs/recipes.md', FOLDER);
const recipe = (name: string) => import(join(FOLDER, `${name}.ts`));
const setEnv = (values: object) =>
  jest.replaceProperty(process, 'env', { ...process.env, ...values });

let redis: RedisServer;
let runs = 0;
const onRedis = () => ({ redis: redis.url, prefix: `recipe${runs++}` });

beforeAll(async () => void (redis = await RedisServer.start()));
afterEach(() => void jest.restoreAllMocks());
afterAll(async () => {
  await redis.stop();
  rmSync(FOLDER, { recursive: true });
});

// The recipe is a test itself.
await recipe('login.spec');

describe.each(ADAPTERS)('on %s', (adapter) => {
  it('options come from ConfigService', async () => {
    setEnv({ RATE_LIMIT: '2', REDIS_URL: '' });
    const { AppModule } = await recipe('app.module');
    const app = await bootApp({ adapter, imports: [AppModule], resilience: false });
    expect(await statusesOf(app, 3, 'GET', '/')).toEqual([404, 404, 429]);
  });

  it('a login is closed to an address, then to an account, and never to a real user', async () => {
    const { Accounts, LoginController } = await recipe('login.controller');
    const signIn = async (_email, password) => (password === 'right' ? 'token' : undefined);
    const providers = [{ provide: Accounts, useValue: { signIn } }];
    const app = await bootApp({ adapter, providers, controllers: [LoginController] });
    const tries = (times: number, host: number, email: string, password: string) =>
      statusesOf(app, times, 'POST', '/login', {
        from: `127.0.0.${host}`,
        json: { email, password },
      });

    expect(await tries(8, 2, 'a@example.com', 'right')).toEqual(Array(8).fill(201));
    for (const host of [2, 3, 4, 5]) {
      expect(await tries(6, host, ' A@example.com', 'wrong')).toEqual([...Array(5).fill(401), 429]);
    }
    expect(await tries(1, 6, 'a@example.com', 'wrong')).toEqual([429]);
    expect(await tries(1, 6, 'b@example.com', 'right')).toEqual([201]);
  });

  it('a plan bounds the words of a month', async () => {
    const { SummariesController } = await recipe('summaries.controller');
    const user = { id: 'u1', plan: { perMinute: 10, wordsPerMonth: 105 } };
    const canActivate = (context) => Boolean((context.switchToHttp().getRequest().user = user));
    const providers = [{ provide: APP_GUARD, useValue: { canActivate } }];
    const app = await bootApp({ adapter, providers, controllers: [SummariesController] });
    const json = { text: 'one two three' };
    expect(await statusesOf(app, 3, 'POST', '/summaries', { json })).toEqual([201, 201, 429]);
    expect((await app.request('GET', '/usage')).body).toEqual({ used: 6, limit: 105 });
  });

  it('a webhook that comes twice makes one job', async () => {
    const { Orders, WebhooksController } = await recipe('webhooks.controller');
    const markPaid = jest.fn();
    const providers = [{ provide: Orders, useValue: { markPaid } }];
    const app = await bootApp({
      adapter,
      providers,
      controllers: [WebhooksController],
      resilience: onRedis(),
    });
    const post = (id: string) =>
      app.request('POST', '/webhooks/payments', { json: { id, orderId: id } });
    const [first, again] = [await post('a'), await post('a'), await post('b')];
    expect([first.status, again.status, again.body]).toEqual([202, 202, first.body]);
    await eventually(() => expect(markPaid.mock.calls.flat().sort()).toEqual(['a', 'b']));
  });

  it('a refusal is problem+json', async () => {
    const { options } = await recipe('problem.options');
    const resilience = { ...options, globalRateLimit: { limit: 0, window: '1m' } };
    const { headers, text } = await (await bootApp({ adapter, resilience })).request('GET', '/a');
    expect(headers['content-type']).toContain('application/problem+json');
    expect(JSON.parse(text)).toMatchObject({
      title: 'Too many requests',
      status: 429,
      instance: '/a',
    });
  });

  it('static files spend nothing', async () => {
    const { options } = await recipe('static.options');
    writeFileSync(join(FOLDER, 'app.css'), 'body {}');
    // Jest cannot load @fastify/static before Node 24. Like it, this adds a route that Nest does not know.
    const prepare = (app) =>
      adapter === 'express'
        ? app.useStaticAssets(FOLDER, { prefix: '/assets/' })
        : app.getHttpAdapter().get('/assets/*', (_request, reply) => reply.send('body {}'));
    const app = await bootApp({ adapter, resilience: options, prepare });
    expect(new Set(await statusesOf(app, 101, 'GET', '/assets/app.css'))).toEqual(new Set([200]));
    expect((await statusesOf(app, 101, 'GET', '/other')).slice(-2)).toEqual([404, 429]);
  });
});

it('two instances keep to the limits of a provider, and outlast its 429', async () => {
  const arrivals: number[] = [];
  let [open, mostOpen] = [0, 0];
  const provider = createServer((_request, response) => {
    mostOpen = Math.max(mostOpen, ++open);
    const status = arrivals.push(performance.now()) === 1 ? 429 : 200;
    setTimeout(() => (open--, response.writeHead(status, { 'retry-after': 1 }).end('"here"')), 20);
  });
  await once(provider.listen(0, '127.0.0.1'), 'listening');
  setEnv({ GEOCODER_URL: `http://127.0.0.1:${(provider.address() as AddressInfo).port}` });
  try {
    const { Geocoder } = await recipe('geocoder');
    const setup = { providers: [Geocoder], resilience: { ...onRedis(), storeTimeout: '5s' } };
    const apps = [await bootApp(setup), await bootApp(setup)];
    const calls = Array.from({ length: 24 }, (_, index) =>
      apps[index % 2].get(Geocoder).locate('a b'),
    );
    expect(new Set(await Promise.all(calls))).toEqual(new Set(['here']));
    expect([arrivals.length, mostOpen <= 5]).toEqual([25, true]);
    expect(arrivals.at(-1) - arrivals[0]).toBeGreaterThan(1500);
  } finally {
    provider.close().closeAllConnections();
  }
});

it('a webhook that its endpoint turns away waits as long as it asks, and can be cancelled', async () => {
  const endpoints = createServer(({ url }, response) =>
    response.writeHead(url === '/up' ? 204 : 503, { 'retry-after': 600 }).end(),
  );
  await once(endpoints.listen(0, '127.0.0.1'), 'listening');
  try {
    const { OutgoingWebhooks } = await recipe('outgoing-webhooks');
    const app = await bootApp({ providers: [OutgoingWebhooks], resilience: onRedis() });
    const queue = app.get(QueueRegistry).get('outgoing-webhooks');
    const asker = { owner: 'acme' };
    const deliver = async (path: string, view: Record<string, unknown>) => {
      const url = `http://127.0.0.1:${(endpoints.address() as AddressInfo).port}${path}`;
      const delivery = { customerId: 'acme', url, event: { id: 'e1', type: 'order.paid' } };
      const { jobId } = await app.get(OutgoingWebhooks).deliver(delivery);
      await eventually(async () => expect(await queue.job(jobId, asker)).toMatchObject(view));
      return jobId;
    };
    const waiting = await deliver('/down', { state: 'waiting', progress: { lastStatus: 503 } });
    expect((await queue.job(waiting, asker)).nextRunAt).toBeGreaterThan(Date.now() + 500_000);
    await deliver('/up', { state: 'completed' });
    expect(await queue.cancel(waiting, asker)).toBe(true);
  } finally {
    endpoints.close().closeAllConnections();
  }
});

it('an existing BullMQ queue refuses past its bound', async () => {
  const { Emails } = await recipe('emails');
  const connection = { host: '127.0.0.1', port: Number(new URL(redis.url).port) };
  const imports = [
    BullModule.forRoot({ connection }),
    BullModule.registerQueue({ name: 'emails' }),
  ];
  const app = await bootApp({ imports, providers: [Emails], resilience: false });
  await app.get(getQueueToken('emails')).addBulk(Array(9999).fill({ name: 'welcome', data: {} }));
  await app.get(Emails).welcome('a@example.com');
  await expect(app.get(Emails).welcome('b@example.com')).rejects.toMatchObject({
    code: 'queue_full',
  });
});

it('the Kubernetes start-up serves, and listens for SIGTERM until it is closed', async () => {
  @Controller()
  class Routes {
    @Get() read() {}
  }
  @Module({ imports: [ResilienceModule.forRoot()], controllers: [Routes] })
  class Root {}
  setEnv({ PORT: '0', HOST: '127.0.0.1' });
  const listeners = process.listenerCount('SIGTERM');
  const app = await NestFactory.create(Root, { logger: false });
  await (await recipe('serve')).serve(app);
  const { status } = await send(await app.getUrl(), 'GET', '/');
  const added = process.listenerCount('SIGTERM') - listeners;
  await app.close();
  expect([status, added, process.listenerCount('SIGTERM')]).toEqual([200, 1, listeners]);
});

it('a Lambda handler answers 429', async () => {
  setEnv({ RATE_LIMIT: '1', REDIS_URL: redis.url });
  Logger.overrideLogger(false);
  const { app, handler } = await recipe('lambda');
  const event = {
    version: '2.0',
    rawPath: '/',
    rawQueryString: '',
    headers: {},
    requestContext: { http: { method: 'GET', path: '/', sourceIp: '192.0.2.1' } },
  };
  const answers = [await handler(event, {}), await handler(event, {})];
  await app.close();
  expect(answers.map(({ statusCode }) => statusCode)).toEqual([404, 429]);
});
