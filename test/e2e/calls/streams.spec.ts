import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { types } from 'node:util';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import fc from 'fast-check';
import {
  Backpressure,
  CallSignal,
  CircuitBreaker,
  CircuitRegistry,
  QueueRegistry,
  RateLimit,
  Retry,
} from 'nestjs-breakwater';
import { ManualClock, ResilienceTestingModule } from 'nestjs-breakwater/testing';
import {
  concat,
  forkJoin,
  isObservable,
  lastValueFrom,
  NEVER,
  of,
  Subject,
  throwError,
  toArray,
} from 'rxjs';
import { bootApp } from '../../support/app.js';
import { deferred, eventually, sleep } from '../../support/wait.js';

setFlagsFromString('--expose-gc');
const collectGarbage = runInNewContext('gc');

type Work = (signal: AbortSignal) => any;

const Protected = (): MethodDecorator => (target, key, descriptor) => {
  for (const decorate of [
    RateLimit('all'),
    Backpressure('all'),
    Retry('all'),
    CircuitBreaker('all'),
  ]) {
    decorate(target, key, descriptor);
  }
};

@Injectable()
class Provider {
  @Protected() async *tokens(work: Work, @CallSignal() signal?: AbortSignal) {
    return yield* work(signal);
  }

  @Protected() async later(work: Work, @CallSignal() signal?: AbortSignal) {
    return work(signal);
  }

  @Protected() either(work: Work, @CallSignal() signal?: AbortSignal) {
    return work(signal);
  }
}

async function boot({ circuit = {}, limit = 1e6 } = {}) {
  const clock = new ManualClock();
  const app = await bootApp({
    imports: [ResilienceTestingModule.forRoot({ clock })],
    providers: [Provider],
    resilience: {
      rateLimits: { all: { limit, window: '1h' } },
      queues: { all: { concurrency: 1 } },
      retries: { all: { backoff: 0 } },
      circuits: { all: circuit },
    },
  });
  return {
    clock,
    provider: app.get(Provider),
    circuit: () => app.get(CircuitRegistry).get('all').stats(),
    running: async () => (await app.get(QueueRegistry).get('all').stats()).running,
  };
}

async function all(source: AsyncIterable<unknown>) {
  const values = [];
  for await (const value of source) values.push(value);
  return values;
}

const valuesOf = (source: any) => lastValueFrom(source.pipe(toArray()));

async function* count() {
  yield* [1, 2, 3];
}

it('a protected method is the same kind of function, with its name and length', () => {
  const { tokens, later, either } = Provider.prototype;
  expect([tokens, later, either].map(types.isAsyncFunction)).toEqual([true, true, false]);
  expect([tokens, later, either].map(types.isGeneratorFunction)).toEqual([true, false, false]);
  expect([later.name, later.length]).toEqual(['later', 2]);
});

describe('an async generator', () => {
  it('starts at its first read, and holds its slot until it ends', async () => {
    const { provider, running, circuit } = await boot();
    const tokens = provider.tokens(count);
    expect(await running()).toBe(0);
    expect(await tokens.next()).toEqual({ value: 1, done: false });
    expect(await running()).toBe(1);
    expect(await all(tokens)).toEqual([2, 3]);
    expect(await running()).toBe(0);
    expect(circuit()).toMatchObject({ successes: 1, failures: 0 });
  });

  it('answers any series of next, throw and return as it does unprotected', async () => {
    const { provider, running } = await boot({ circuit: { isFailure: () => false } });
    const step = fc.tuple(fc.constantFrom('next', 'next', 'next', 'throw', 'return'), fc.nat(3));
    const play = async (make: (work: Work) => AsyncGenerator, steps: [string, number][]) => {
      const log = [];
      const generator = make(async function* () {
        try {
          for (let turn = 0; turn < 3; turn++) {
            try {
              log.push(['got', yield turn]);
            } catch (error) {
              if (error === 0) throw error;
              log.push(['caught', error]);
            }
          }
          return 'end';
        } finally {
          log.push('closed');
        }
      });
      for (const [action, value] of [...steps, ['return', 9]]) {
        log.push(await generator[action](value).catch((error) => ({ error })));
      }
      return log;
    };
    const property = fc.asyncProperty(fc.array(step, { maxLength: 6 }), async (steps) => {
      const expected = await play((work) => work(undefined), steps);
      expect(await play((work) => provider.tokens(work), steps)).toEqual(expected);
      expect(await running()).toBe(0);
    });
    await fc.assert(property, { seed: 1, numRuns: 200 });
  });

  it('is retried, and falls back, only before its first value', async () => {
    const { provider, clock, circuit } = await boot({ circuit: { fallback: count } });
    const failing = (...values: string[]) =>
      async function* () {
        yield* values;
        throw new Error('boom');
      };
    const early = all(provider.tokens(failing()));
    await clock.advance('1s');
    expect([await early, circuit().failures]).toEqual([[1, 2, 3], 3]);
    await expect(all(provider.tokens(failing('a')))).rejects.toThrow('boom');
    expect(circuit()).toMatchObject({ failures: 4, fallbacks: 1 });
  });

  it('times out on a silent source, never on a slow reader', async () => {
    const { provider, clock } = await boot({ circuit: { timeout: '1s' } });
    const tokens = provider.tokens(async function* (signal) {
      yield* [1, 2];
      await once(signal, 'abort');
    });
    await tokens.next();
    await clock.advance('1m');
    expect((await tokens.next()).value).toBe(2);
    const silent = tokens.next().catch((error) => error.code);
    await clock.advance('1s');
    expect(await silent).toBe('timeout');
  });

  it('that its caller aborts fails, and does not pass for a whole one', async () => {
    const { provider, running } = await boot();
    const caller = new AbortController();
    const tokens = provider.tokens(count, caller.signal);
    await tokens.next();
    caller.abort(new Error('enough'));
    await eventually(async () => expect(await running()).toBe(0));
    await expect(tokens.next()).rejects.toThrow('enough');
  });

  it('that fails to clean up tells the reader who left', async () => {
    const { provider, running } = await boot();
    const tokens = provider.tokens(async function* () {
      try {
        yield 1;
      } finally {
        await Promise.reject(new Error('no rollback'));
      }
    });
    await tokens.next();
    await expect(tokens.return(undefined)).rejects.toThrow('no rollback');
    expect(await running()).toBe(0);
  });

  it('that is dropped half read gives its slot back', async () => {
    const { provider, running } = await boot();
    await provider.tokens(count).next();
    await eventually(async () => {
      collectGarbage();
      expect(await running()).toBe(0);
    });
  });

  it.each(['later', 'either'] as const)('that %s() returns is protected too', async (method) => {
    const { provider, running } = await boot();
    for await (const value of await provider[method](count)) {
      expect([value < 4, await running()]).toEqual([true, 1]);
    }
    expect(await running()).toBe(0);
  });
});

describe('a generator that an async method resolves with', () => {
  it('holds its slot until it is read, however late', async () => {
    const { provider, clock } = await boot();
    let runs = 0;
    const [first, second] = [1, 2].map(() => provider.later(() => (runs++, count())));
    await clock.advance(300);
    expect(runs).toBe(1);
    expect([await all(await first), await all(await second), runs]).toEqual([
      [1, 2, 3],
      [1, 2, 3],
      2,
    ]);
  });

  it('is closed if nobody reads it, and then tells a reader so', async () => {
    const { provider, clock, running, circuit } = await boot();
    const source = count();
    let signal: AbortSignal;
    const tokens = await provider.later((given) => ((signal = given), source));
    await clock.advance('10s');
    expect([await running(), signal.aborted, (await source.next()).done]).toEqual([0, true, true]);
    expect(circuit()).toMatchObject({ failures: 0, ignored: 1 });
    await expect(tokens.next()).rejects.toThrow('Nobody read the stream within 10 s');
  });
});

describe('an Observable that an async method resolves with', () => {
  it('is protected until it ends', async () => {
    const { provider, running, circuit } = await boot();
    const source = new Subject();
    const values = valuesOf(await provider.later(() => source));
    await sleep(10);
    expect(await running()).toBe(1);
    source.next(1);
    source.error(new Error('boom'));
    await expect(values).rejects.toThrow('boom');
    expect([await running(), circuit().failures, circuit().successes]).toEqual([0, 1, 0]);
  });

  it('keeps its permit and its slot for a late subscriber, and runs its method once', async () => {
    const { provider, running, circuit, clock } = await boot({
      limit: 1,
      circuit: { timeout: 50 },
    });
    const signals: AbortSignal[] = [];
    const stream = await provider.later((signal) => (signals.push(signal), concat(of(1), NEVER)));
    await clock.advance('5s');
    expect(await running()).toBe(1);
    expect(circuit()).toMatchObject({ successes: 0, ignored: 0, timeouts: 0 });
    await expect(provider.later(count)).rejects.toMatchObject({ code: 'rate_limited' });

    const first = deferred<unknown>();
    const subscription = stream.subscribe({ next: first.resolve, error: first.reject });
    expect([await first.promise, await running(), signals[0].aborted]).toEqual([1, 1, false]);
    subscription.unsubscribe();
    expect(signals.map(({ aborted }) => aborted)).toEqual([true]);
  });
});

describe('a method that gives a promise or an Observable, by its argument', () => {
  const promise = async () => 'promised';
  const stream = () => of(1, 2);

  it('gives each caller what it asked for, in any order, waiting or not', async () => {
    const step = fc.record({ isStream: fc.boolean(), waits: fc.boolean() });
    const property = fc.asyncProperty(fc.array(step, { maxLength: 6 }), async (steps) => {
      const app = await bootApp({
        providers: [Provider],
        resilience: {
          rateLimits: { all: { limit: 99, window: '1h' } },
          queues: { all: { concurrency: 1 } },
          retries: { all: {} },
          circuits: { all: {} },
        },
      });
      const provider = app.get(Provider);
      for (const { isStream, waits } of steps) {
        if (waits) void provider.later(() => sleep(2));
        const result = provider.either(isStream ? stream : promise);
        expect(await (isStream ? valuesOf(result) : result)).toEqual(
          isStream ? [1, 2] : 'promised',
        );
      }
      await app.close();
    });
    await fc.assert(property, { seed: 1, numRuns: 25 });
  });

  it('works with the operators that take either', async () => {
    const { provider } = await boot();
    void provider.later(() => sleep(2));
    const results = forkJoin([provider.either(stream), provider.either(promise)]);
    expect(await lastValueFrom(results)).toEqual([2, 'promised']);
    const result = provider.either(stream);
    expect([isObservable(result), await valuesOf(result)]).toEqual([true, [1, 2]]);
  });

  it('does its work even if nobody awaits it', async () => {
    const { provider } = await boot();
    await valuesOf(provider.either(stream));
    const done = deferred<string>();
    provider.either(async () => done.resolve('done'));
    expect(await done.promise).toBe('done');
  });

  it('reports no error of an Observable that nobody subscribes to', async () => {
    const { provider, circuit } = await boot();
    const failing = () => throwError(() => new Error('boom'));
    provider.either(failing);
    provider.either(failing);
    await sleep(20);
    expect(circuit()).toMatchObject({ failures: 0, successes: 0, ignored: 0 });
  });
});

it("a response's body stops when the caller aborts after the call has ended", async () => {
  const { provider } = await boot();
  const closed = deferred();
  const server = createServer((_request, response) => {
    response.on('close', closed.resolve).write('part');
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  try {
    const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
    const caller = new AbortController();
    const response = await provider.later((signal) => fetch(url, { signal }), caller.signal);
    const body = response.text();
    await sleep(10);
    collectGarbage();
    caller.abort(new Error('enough'));
    await expect(body).rejects.toThrow();
    await closed.promise;
  } finally {
    server.close().closeAllConnections();
  }
});

it('a signal that lives long keeps no ended call alive', async () => {
  const { provider } = await boot();
  const caller = new AbortController();
  const given = await provider.later((signal) => new WeakRef(signal), caller.signal);
  await provider.later(() => undefined);
  await eventually(async () => {
    await sleep(1);
    collectGarbage();
    expect(given.deref()).toBeUndefined();
  });
  expect(caller.signal.aborted).toBe(false);
});
