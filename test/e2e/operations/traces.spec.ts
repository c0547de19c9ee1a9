import { afterAll, beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { context, SpanKind, SpanStatusCode, trace } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import {
  BasicTracerProvider,
  InMemorySpanExporter,
  SimpleSpanProcessor,
} from '@opentelemetry/sdk-trace-base';
import {
  Backpressure,
  CircuitBreaker,
  CircuitRegistry,
  RateLimit,
  UpstreamRegistry,
} from 'nestjs-breakwater';
import { ResilienceOpenTelemetryModule } from 'nestjs-breakwater/opentelemetry';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { statusesOf } from '../../support/http-client.js';
import { bootShop, Shop } from '../../support/observed-app.js';
import { RedisServer } from '../../support/redis-server.js';
import { startReplica } from '../../support/replicas.js';
import { eventually, sleep } from '../../support/wait.js';

const exporter = new InMemorySpanExporter();
const provider = new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] });
const tracer = provider.getTracer('app');
const imports = [ResilienceOpenTelemetryModule];

beforeAll(() => {
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  trace.setGlobalTracerProvider(provider);
});
beforeEach(() => exporter.reset());
afterAll(() => [context, trace].forEach((api) => api.disable()));

const spansNamed = (name: string) =>
  exporter.getFinishedSpans().filter((span) => span.name === name);

async function traced(name: string, run: () => Promise<unknown>) {
  await tracer.startActiveSpan(name, (span) =>
    run()
      .catch(() => undefined)
      .finally(() => span.end()),
  );
  return spansNamed(name)[0];
}

it("shows a queue's wait and its refusal, each on its own caller's span", async () => {
  const shop = (await bootShop({ imports })).get(Shop);
  const spans = Promise.all([1, 2, 3, 4].map((n) => traced(`call ${n}`, () => shop.export())));
  await sleep(30);
  shop.exportsMayEnd.resolve();
  const [first, second, , refused] = await spans;
  expect(first.events).toEqual([]);
  expect(second.events).toMatchObject([
    { name: 'breakwater.wait', attributes: { 'breakwater.policy': 'exports' } },
  ]);
  expect(second.attributes['breakwater.wait_ms']).toBeGreaterThan(20);
  expect(refused.attributes).toEqual({
    'breakwater.policy': 'exports',
    'breakwater.code': 'queue_full',
  });
});

it('shows each URL that a request went to, and its hedge', async () => {
  const url = [(await startReplica(() => undefined)).url, (await startReplica()).url];
  const dep = { url, balance: 'in-order', hedge: { after: 20 } } as const;
  const app = await bootApp({ imports, resilience: { upstreams: { dep } } });
  const span = await traced('read', () => app.get(UpstreamRegistry).get('dep').json('/'));
  expect(span.events.map(({ name, attributes }) => [name, attributes['breakwater.url']])).toEqual([
    ['breakwater.upstream', url[0]],
    ['breakwater.hedge', undefined],
    ['breakwater.upstream', url[1]],
  ]);
});

it('shows the wait for a paced permit', async () => {
  @Injectable()
  class Provider {
    @RateLimit({ name: 'pace', limit: 1, window: '300ms', algorithm: 'sliding-log', wait: '5s' })
    async call() {}
  }
  const paced = (await bootApp({ imports, providers: [Provider] })).get(Provider);
  const [, span] = await Promise.all([paced.call(), traced('second', () => paced.call())]);
  expect(span.events).toMatchObject([
    { name: 'breakwater.wait', attributes: { 'breakwater.policy': 'pace' } },
  ]);
});

it('shows each retry', async () => {
  const resilience = {
    retries: { 'payment-retries': { attempts: 3 } },
    circuits: { payments: { consecutiveFailures: 9 } },
  };
  const shop = (await bootShop({ imports, resilience })).get(Shop);
  const { events } = await traced('pay', () => shop.pay(true));
  expect(events).toMatchObject(
    [1, 2].map((attempt) => ({
      name: 'breakwater.retry',
      attributes: { 'breakwater.attempt': attempt, 'exception.message': 'The bank is away' },
    })),
  );
});

it('shows a refusal once, however many protected calls it passes', async () => {
  @Injectable()
  class Checkout {
    constructor(private readonly shop: Shop) {}
    @CircuitBreaker({ name: 'checkout' })
    async run() {
      await this.shop.load();
    }
  }
  const app = await bootShop({ imports, providers: [Checkout] });
  await app.get(CircuitRegistry).get('database').forceOpen();
  const { events } = await traced('checkout', () => app.get(Checkout).run());
  expect(events).toMatchObject([
    {
      name: 'breakwater.refusal',
      attributes: { 'breakwater.policy': 'database', 'breakwater.code': 'circuit_open' },
    },
  ]);
});

describe.each(ADAPTERS)('on %s', (adapter) => {
  it.each(['products', 'everything'])(
    "shows on the server's span that %s refused a request",
    async (policy) => {
      const resilience =
        policy === 'everything'
          ? { globalRateLimit: { name: policy, limit: 2, window: '1h' } }
          : {};
      const app = await bootShop({ adapter, imports, resilience });
      // As OpenTelemetry's HTTP instrumentation does.
      const server = app.app.getHttpServer();
      const emit = server.emit.bind(server);
      server.emit = (event, ...args) =>
        event !== 'request'
          ? emit(event, ...args)
          : tracer.startActiveSpan('request', (span) => {
              args[1].on('close', () => span.end());
              return emit(event, ...args);
            });
      expect(await statusesOf(app, 3, 'GET', '/products')).toEqual([200, 200, 429]);
      await eventually(() => {
        const policies = spansNamed('request').map(
          ({ attributes }) => attributes['breakwater.policy'],
        );
        expect(policies).toEqual([undefined, undefined, policy]);
      });
    },
  );
});

it.each([true, false])("links a job's span to its caller's (durable: %s)", async (durable) => {
  @Injectable()
  class Mailer {
    @Backpressure({ name: 'mail', durable, respond: 'accepted' })
    async send() {
      tracer.startSpan('smtp').end();
      throw new Error('No such mailbox');
    }
  }
  const redis = await RedisServer.start();
  const app = await bootApp({
    imports,
    providers: [Mailer],
    resilience: { redis: redis.url, prefix: 't' },
  });
  try {
    const caller = await traced('caller', () => app.get(Mailer).send());
    await eventually(() => expect(spansNamed('process mail')).toHaveLength(1));
    const [job] = spansNamed('process mail');
    const { traceId, spanId } = caller.spanContext();
    expect(job).toMatchObject({
      kind: SpanKind.CONSUMER,
      attributes: {
        'messaging.system': durable ? 'bullmq' : 'breakwater',
        'messaging.operation.name': 'process',
      },
      links: [{ context: { traceId, spanId } }],
      status: { code: SpanStatusCode.ERROR, message: 'No such mailbox' },
    });
    expect(spansNamed('smtp')[0].parentSpanContext.spanId).toBe(job.spanContext().spanId);
  } finally {
    await app.close();
    await redis.stop();
  }
});
