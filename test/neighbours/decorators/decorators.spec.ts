import { afterAll, describe, expect, it } from '@jest/globals';
import { EntityManager } from '@mikro-orm/core';
import { Transactional as MikroTransactional } from '@mikro-orm/decorators/legacy';
import { ClsPluginTransactional, Transactional, TransactionHost } from '@nestjs-cls/transactional';
import { CacheInterceptor, CacheModule } from '@nestjs/cache-manager';
import { Controller, Get, Injectable, Param, UseInterceptors } from '@nestjs/common';
import { EventEmitter2, EventEmitterModule, OnEvent } from '@nestjs/event-emitter';
import { Interval, ScheduleModule } from '@nestjs/schedule';
import { context, trace } from '@opentelemetry/api';
import { AsyncLocalStorageContextManager } from '@opentelemetry/context-async-hooks';
import {
  BasicTracerProvider,
  InMemorySpanExporter,
  SimpleSpanProcessor,
} from '@opentelemetry/sdk-trace-base';
import {
  Backpressure,
  CallSignal,
  CircuitBreaker,
  CircuitRegistry,
  QueueRegistry,
  RateLimit,
  Retry,
} from 'nestjs-breakwater';
import { ClsModule } from 'nestjs-cls';
import { Span } from 'nestjs-otel';
import { Memoize } from 'typescript-memoize';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { deferred, eventually, sleep } from '../../support/wait.js';

const Repeat = () => Retry({ backoff: 1 });

/** Applies decorators as they would be written, from the top down. */
function decorate(owner: any, key: string, ...decorators: any[]) {
  const descriptor = Object.getOwnPropertyDescriptor(owner.prototype, key);
  Object.defineProperty(
    owner.prototype,
    key,
    Reflect.decorate(decorators, owner.prototype, key, descriptor),
  );
}

const places = (Theirs: () => any) =>
  [
    ['above', [Theirs(), Repeat(), CircuitBreaker()]],
    ['between', [Repeat(), Theirs(), CircuitBreaker()]],
    ['below', [Repeat(), CircuitBreaker(), Theirs()]],
  ] as [string, any[]][];

/** A service whose method fails once, and notes what `read` gives in each attempt. */
function failingOnce(decorators: any[], read: (self: any) => unknown) {
  const seen = [];
  class Service {
    async work() {
      if (seen.push(read(this)) === 1) throw new Error('boom');
      return 'done';
    }
  }
  decorate(Service, 'work', ...decorators);
  return { Service, seen };
}

describe("another library's decorator keeps its written place", () => {
  it.each(places(Transactional))("nestjs-cls's transaction, %s ours", async (place, decorators) => {
    let begun = 0;
    const adapter = {
      connectionToken: undefined,
      optionsFactory: () => ({
        wrapWithTransaction: (_options, run, setTransaction) => (setTransaction(++begun), run()),
        getFallbackInstance: () => 0,
      }),
    };
    const plugins = [new ClsPluginTransactional({ adapter })];
    const { Service, seen } = failingOnce(decorators, () => TransactionHost.getInstance().tx);
    const app = await bootApp({ imports: [ClsModule.forRoot({ plugins })], providers: [Service] });
    expect(await app.get(Service).work()).toBe('done');
    expect(seen).toEqual(place === 'above' ? [1, 1] : [1, 2]);
  });

  it.each(['above', 'between', 'below'])("MikroORM's transaction, %s ours", async (place) => {
    let begun = 0;
    const em = Object.assign(Object.create(EntityManager.prototype), {
      transactional: (run) => (begun++, run()),
    });
    const [, decorators] = places(() => MikroTransactional({ context: em })).find(
      ([name]) => name === place,
    );
    const { Service, seen } = failingOnce(decorators, () => begun);
    expect(await (await bootApp({ providers: [Service] })).get(Service).work()).toBe('done');
    expect(seen).toEqual(place === 'above' ? [1, 1] : [1, 2]);
  });

  const exporter = new InMemorySpanExporter();
  context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
  trace.setGlobalTracerProvider(
    new BasicTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }),
  );
  afterAll(() => context.disable());

  it.each(places(Span))("nestjs-otel's span, %s ours", async (place, decorators) => {
    exporter.reset();
    const { Service, seen } = failingOnce(decorators, () => trace.getActiveSpan()?.isRecording());
    await (await bootApp({ providers: [Service] })).get(Service).work();
    expect(seen).toEqual([true, true]);
    const failed = exporter.getFinishedSpans().map(({ status }) => status.message);
    expect(failed).toEqual(place === 'above' ? [undefined] : ['boom', undefined]);
  });

  it('a memoizer between ours answers inside the limit and outside the circuit', async () => {
    @Injectable()
    class Prices {
      @RateLimit({ limit: 2, window: '1m' })
      @Memoize()
      @CircuitBreaker({ name: 'prices' })
      async of(sku: string) {
        return sku;
      }
    }
    const app = await bootApp({ providers: [Prices] });
    await app.get(Prices).of('a');
    app.get(CircuitRegistry).get('prices').forceOpen();
    expect(await app.get(Prices).of('a')).toBe('a');
    await expect(app.get(Prices).of('a')).rejects.toMatchObject({ code: 'rate_limited' });
  });

  it("a queue's timeout reaches the signal beyond it, and the slot waits for the work", async () => {
    const finish = deferred();
    let given: AbortSignal;
    @Injectable()
    class Reports {
      @Backpressure({ name: 'reports', timeout: 20 })
      @Span()
      @CircuitBreaker()
      async build(@CallSignal() signal?: AbortSignal) {
        given = signal;
        await finish.promise;
      }
    }
    const app = await bootApp({ providers: [Reports] });
    const running = async () => (await app.get(QueueRegistry).get('reports').stats()).running;
    await expect(app.get(Reports).build()).rejects.toMatchObject({ code: 'timeout' });
    expect([given.aborted, await running()]).toEqual([true, 1]);
    finish.resolve();
    await eventually(async () => expect(await running()).toBe(0));
  });

  it('an async generator stays one through a span between ours', async () => {
    @Injectable()
    class Chat {
      @Backpressure() @Span() @CircuitBreaker() async *tokens() {
        yield* ['a', 'b'];
      }
    }
    const tokens = [];
    for await (const token of (await bootApp({ providers: [Chat] })).get(Chat).tokens())
      tokens.push(token);
    expect(tokens).toEqual(['a', 'b']);
  });
});

describe.each(ADAPTERS)('on a route, on %s', (adapter) => {
  it("a memoizer above ours sees only the handler's arguments", async () => {
    let runs = 0;
    @Controller()
    class Routes {
      @Get(':id')
      @Memoize((...args) => JSON.stringify(args))
      @CircuitBreaker()
      async read(@Param('id') id: string) {
        return { id, run: ++runs };
      }
    }
    const app = await bootApp({ adapter, controllers: [Routes] });
    const bodies = [];
    for (const path of ['/a', '/a', '/b']) bodies.push((await app.request('GET', path)).body);
    expect(bodies).toEqual([
      { id: 'a', run: 1 },
      { id: 'a', run: 1 },
      { id: 'b', run: 2 },
    ]);
  });

  it("Nest's cache answers while the circuit is open", async () => {
    @Controller()
    class Routes {
      @Get(':id')
      @UseInterceptors(CacheInterceptor)
      @CircuitBreaker({ name: 'shop' })
      async read() {
        return { fresh: true };
      }
    }
    const app = await bootApp({
      adapter,
      imports: [CacheModule.register()],
      controllers: [Routes],
    });
    await app.request('GET', '/a');
    app.get(CircuitRegistry).get('shop').forceOpen();
    expect((await app.request('GET', '/a')).status).toBe(200);
    expect((await app.request('GET', '/b')).status).toBe(503);
  });

  it('a client that leaves fires the signal through decorators above and between ours', async () => {
    let given: AbortSignal;
    @Controller()
    class Routes {
      @Get()
      @Span()
      @Backpressure()
      @Span()
      @CircuitBreaker()
      async read(@CallSignal() signal: AbortSignal) {
        given = signal;
        while (!signal.aborted) await sleep(5);
      }
    }
    const app = await bootApp({ adapter, controllers: [Routes] });
    const leave = new AbortController();
    const request = app.request('GET', '/', { signal: leave.signal }).catch(() => 'left');
    await eventually(() => expect(given).toBeDefined());
    leave.abort();
    await request;
    await eventually(() => expect(given.reason?.status).toBe(499));
  });
});

it.each(places(() => OnEvent('paid')))(
  '@OnEvent %s ours is found, and retried',
  async (_place, decorators) => {
    const { Service, seen } = failingOnce(decorators, () => 'ran');
    const app = await bootApp({ imports: [EventEmitterModule.forRoot()], providers: [Service] });
    expect(await app.get(EventEmitter2).emitAsync('paid')).toEqual(['done']);
    expect(seen).toHaveLength(2);
  },
);

it.each(places(() => Interval(20)))(
  '@Interval %s ours is found, and protected',
  async (_place, decorators) => {
    const { Service } = failingOnce(decorators, () => 'ran');
    const app = await bootApp({ imports: [ScheduleModule.forRoot()], providers: [Service] });
    const circuit = app.get(CircuitRegistry).get('Service.work');
    await eventually(() => expect(circuit.stats().successes).toBeGreaterThan(0));
    expect(circuit.stats().failures).toBe(1);
  },
);
