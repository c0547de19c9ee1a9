import { createReadStream } from 'node:fs';
import { connect } from 'node:net';
import { PassThrough, Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Injectable, Post, Req, Res } from '@nestjs/common';
import {
  CallSignal,
  CircuitBreaker,
  CircuitRegistry,
  currentSignal,
  Retry,
} from 'nestjs-breakwater';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { boom, fine, outcomeOf } from '../../support/breaker-rig.js';
import { startUpstream } from '../../support/upstream.js';
import { deferred, eventually, sleep } from '../../support/wait.js';

describe('a method that calls a sibling on its circuit', () => {
  async function bootBilling(options: object = {}) {
    @Injectable()
    class Billing {
      answer: () => Promise<unknown> = boom;

      @CircuitBreaker('dep')
      async token(@CallSignal() _signal?: AbortSignal) {
        return this.answer();
      }

      @CircuitBreaker('dep')
      async charge(@CallSignal() signal?: AbortSignal) {
        return this.token(signal).catch(() => Promise.reject(new Error('no token')));
      }
    }
    const circuits = { dep: { resetTimeout: 50, ...options } };
    const app = await bootApp({ providers: [Billing], resilience: { circuits } });
    return { billing: app.get(Billing), circuit: app.get(CircuitRegistry).get('dep') };
  }

  it.each(['decorator', 'execute'])(
    'counts an error once and closes again, through %s',
    async (way) => {
      const { billing, circuit } = await bootBilling();
      const charge = () =>
        outcomeOf(way === 'execute' ? circuit.execute(() => billing.charge()) : billing.charge());
      for (let i = 0; i < 4; i++) await charge();
      expect(circuit.stats()).toMatchObject({ state: 'closed', failures: 4, ignored: 0 });
      await charge();
      await eventually(() => expect(circuit.state).toBe('half-open'));
      expect(await charge()).toBe('no token');
      expect(circuit.stats()).toMatchObject({ failures: 6, transitions: { open: 2 } });
      billing.answer = fine;
      await eventually(() => expect(circuit.state).toBe('half-open'));
      expect(await charge()).toBe('fine');
      expect(circuit.stats()).toMatchObject({ state: 'closed', shortCircuited: 0 });
    },
  );

  it('still refuses other callers during the probe, which its inner call does not pass', async () => {
    const { billing, circuit } = await bootBilling({ consecutiveFailures: 1 });
    await outcomeOf(billing.charge());
    await eventually(() => expect(circuit.state).toBe('half-open'));
    billing.answer = fine;
    const rest = deferred();
    const probe = circuit.execute(() => billing.token().then(() => rest.promise));
    await sleep(10);
    expect(await outcomeOf(billing.token())).toBe('circuit_open');
    rest.resolve();
    await probe;
    expect(circuit.state).toBe('closed');
  });

  it('counts a timeout once', async () => {
    const { billing, circuit } = await bootBilling({ timeout: 20 });
    billing.answer = () => new Promise(() => undefined);
    await outcomeOf(billing.charge());
    await outcomeOf(circuit.execute(() => billing.token()));
    await sleep(60);
    expect(circuit.stats()).toMatchObject({ failures: 2, timeouts: 2 });
  });

  it('gives execute a current signal', async () => {
    const { circuit } = await bootBilling({ timeout: 20 });
    let signal: AbortSignal;
    await outcomeOf(circuit.execute(() => new Promise(() => (signal = currentSignal()))));
    expect(signal.reason.code).toBe('timeout');
  });
});

describe('a retry with a stream argument', () => {
  class Command {
    constructor(readonly input: object) {}
  }
  const STREAMS: Record<string, () => any> = {
    Readable: () => Readable.from(['data']),
    file: () => createReadStream('package.json'),
    PassThrough: () => new PassThrough().end('data'),
    ReadableStream: () => new Blob(['data']).stream(),
  };
  const ITERATORS = {
    *generator() {
      yield 'data';
    },
    async *asyncGenerator() {
      yield 'data';
    },
  };

  async function runsOf(argument: unknown, use: () => unknown = () => undefined, backoff = 0) {
    let runs = 0;
    @Injectable()
    class Uploads {
      @Retry({ backoff })
      async put(_argument: unknown) {
        runs++;
        await use();
        throw new Error('boom');
      }
    }
    await outcomeOf((await bootApp({ providers: [Uploads] })).get(Uploads).put(argument));
    return runs;
  }

  it.each(Object.entries({ ...STREAMS, ...ITERATORS }))(
    'is not made once a %s was read',
    async (_name, make) => {
      for (const place of [
        (Body) => Body,
        (Body) => ({ Body }),
        (Body) => new Command({ Body }),
        (Body) => [{ Body }],
      ]) {
        const stream = make();
        expect(await runsOf(place(stream), () => buffer(stream))).toBe(1);
      }
    },
  );

  it.each(Object.entries(STREAMS))('is made while a %s is untouched', async (_name, make) => {
    const Body = make();
    expect(await runsOf({ Body })).toBe(3);
    await buffer(Body);
  });

  it('is not made when the failed attempt starts to read during the pause', async () => {
    const stream = Readable.from(['data']);
    const readLater = () => void setImmediate(() => stream.resume());
    expect(await runsOf(stream, readLater, 50)).toBe(1);
  });

  it("is not made once a Request's body was read, or a stream was written to", async () => {
    const request = new Request('http://127.0.0.1/', { method: 'POST', body: 'data' });
    expect(await runsOf(request, () => request.text())).toBe(1);
    const sink = new PassThrough();
    expect(await runsOf(sink, () => sink.write('part'))).toBe(1);
  });

  it('is made with a client that holds a socket, and with data that only looks odd', async () => {
    const socket = connect(Number(new URL((await startUpstream()).url).port), '127.0.0.1').resume();
    expect(await runsOf({ connection: { stream: socket } }, () => socket.write('\r\n'))).toBe(3);
    socket.destroy();
    const odd = {
      next: 'page-2',
      locked: true,
      rows: Array(100_000).fill({}),
      lazy: {
        get value() {
          throw new Error('not loaded');
        },
      },
    };
    expect(await runsOf(odd)).toBe(3);
  });
});

describe.each(ADAPTERS)('on %s', (adapter) => {
  async function bootRoutes() {
    const runs = { count: 0, fallbacks: 0 };
    const fallback = () => void runs.fallbacks++;
    const write = (response) => {
      runs.count++;
      (response.raw ?? response).write('1 2 ');
      throw new Error('boom');
    };
    @Injectable()
    class Writer {
      @Retry({ backoff: 0 })
      @CircuitBreaker({ fallback })
      async write(response: unknown) {
        write(response);
      }
    }
    @Controller()
    class Routes {
      constructor(private readonly writer: Writer) {}

      @Post('parsed')
      @Retry({ backoff: 0 })
      async parsed(@Req() request: any) {
        if (++runs.count < 3) throw new Error('boom');
        return request.body;
      }

      @Get('own')
      @Retry({ backoff: 0 })
      @CircuitBreaker({ fallback })
      async own(@Res() response: any) {
        write(response);
      }

      @Get('handed')
      async handed(@Res() response: any) {
        await this.writer.write(response).catch(() => (response.raw ?? response).end('failed'));
      }
    }
    return { runs, app: await bootApp({ adapter, controllers: [Routes], providers: [Writer] }) };
  }

  it('retries a handler whose request was parsed before it ran', async () => {
    const { app } = await bootRoutes();
    expect((await app.request('POST', '/parsed', { json: { a: 1 } })).body).toEqual({ a: 1 });
  });

  it.each(['/own', '/handed'])(
    'makes no retry or fallback once %s has begun its response',
    async (path) => {
      const { app, runs } = await bootRoutes();
      await outcomeOf(app.request('GET', path));
      expect(runs).toEqual({ count: 1, fallbacks: 0 });
    },
  );
});

it('gives a fallback every declared parameter and a live signal, and then the error', async () => {
  @Injectable()
  class Prices {
    @CircuitBreaker({ fallback: 'cached', timeout: 10 })
    async price(
      _sku: string,
      _currency = 'EUR',
      @CallSignal() _signal?: AbortSignal,
    ): Promise<any> {
      await new Promise(() => undefined);
    }

    cached(sku: string, currency: string | undefined, signal: AbortSignal, error: any) {
      return { sku, currency, signal, code: error.code };
    }
  }
  const prices = (await bootApp({ providers: [Prices] })).get(Prices);
  expect(await prices.price('a')).toMatchObject({
    sku: 'a',
    currency: undefined,
    signal: { aborted: false },
    code: 'timeout',
  });
  const caller = new AbortController();
  const { signal } = await prices.price('a', 'USD', caller.signal);
  caller.abort();
  expect(signal.aborted).toBe(true);
});

it("times a stream's source, and never its reader", async () => {
  @Injectable()
  class Feed {
    @CircuitBreaker({ timeout: 100 })
    async *tokens() {
      yield* [1, 2];
      await new Promise(() => undefined);
    }
  }
  const tokens = (await bootApp({ providers: [Feed] })).get(Feed).tokens();
  await tokens.next();
  await sleep(200);
  expect((await tokens.next()).value).toBe(2);
  expect(await outcomeOf(tokens.next())).toBe('timeout');
});
