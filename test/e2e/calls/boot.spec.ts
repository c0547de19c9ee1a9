import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Injectable, Module, Res } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import fc from 'fast-check';
import {
  Backpressure,
  CircuitBreaker,
  CircuitRegistry,
  Priority,
  RateLimit,
  RateLimiter,
  ResilienceConfigError,
  ResilienceModule,
  Retry,
  SkipRateLimit,
} from 'nestjs-breakwater';
import { bootApp } from '../../support/app.js';
import { statusesOf } from '../../support/http-client.js';
import { routeWith } from '../../support/route-with.js';

const once = { limit: 1, window: '1m' };
const wrong = (options: unknown) => options as any;

describe('a mistake stops the boot, naming the place and the cause', () => {
  it.each([
    [RateLimit({ limit: 5, window: 'soon' }), /Routes\.read @RateLimit: window must be .*'soon'/],
    [RateLimit({ limit: -1, window: '1m' }), /Routes\.read @RateLimit: limit must be .*-1/],
    [RateLimit({ limit: 5 }), /Routes\.read @RateLimit: window is required/],
    [RateLimit(wrong({ ...once, ttl: 5 })), /Routes\.read @RateLimit: ttl is not an option/],
    [RateLimit(), /Routes\.read @RateLimit: needs a rule/],
    [RateLimit(wrong(5)), /Routes\.read @RateLimit: takes an object .* got 5/],
    [RateLimit('lgoin'), /Routes\.read @RateLimit: no policy is named 'lgoin'/],
    [RateLimit({ name: 'lgoin', cost: 2 }), /Routes\.read @RateLimit: no policy is named 'lgoin'/],
    [RateLimit({ name: 'a"b', ...once }), /Routes\.read @RateLimit: a name must be/],
    [SkipRateLimit('lgoin'), /Routes\.read @SkipRateLimit: no policy is named 'lgoin'/],
    [CircuitBreaker('payments'), /Routes\.read @CircuitBreaker: no policy is named 'payments'/],
    [CircuitBreaker({ timeout: '-1s' }), /Routes\.read @CircuitBreaker: timeout must be/],
    [Retry({ attempts: 'many' }), /Routes\.read @Retry: attempts must be/],
    [Backpressure({ name: 'q', durable: true }), /Routes\.read @Backpressure: durable needs Redis/],
    [Priority(wrong('urgent')), /Routes\.read @Priority: must be one of/],
  ])('on a decorator: %#', async (decorator, message) => {
    await expect(bootApp({ controllers: [routeWith(decorator)] })).rejects.toThrow(message);
  });

  it.each([
    [{ reddis: 'x' }, /ResilienceModule: reddis is not an option/],
    [{ redis: 'redis://127.0.0.1:1' }, /ResilienceModule: prefix is required with Redis/],
    [{ storeTimeout: 'fast' }, /ResilienceModule: storeTimeout must be a duration/],
    [{ trustProxy: 'nginx' }, /ResilienceModule: trustProxy must be a hop count/],
    [{ http: { bodyLimit: '10 megs' } }, /ResilienceModule: http\.bodyLimit must be/],
    [{ globalRateLimit: { limit: 1 } }, /ResilienceModule globalRateLimit: window is required/],
    [{ rateLimits: { unused: { ...once, window: 0 } } }, /rateLimits\.unused: window must be/],
    [{ circuits: { payments: 5 } }, /ResilienceModule: circuits must be an object of named/],
  ])('in the module: %j', async (options, message) => {
    await expect(bootApp({ resilience: wrong(options) })).rejects.toThrow(message);
  });

  it('a second definition of a name', async () => {
    @Controller()
    class Twice {
      @Get('a') @RateLimit({ name: 'same', ...once }) a() {}
      @Get('b') @RateLimit({ name: 'same', ...once }) b() {}
    }
    await expect(bootApp({ controllers: [Twice] })).rejects.toThrow(
      "Twice.b @RateLimit: 'same' is already defined at Twice.a",
    );
  });

  it('generated names that would collide in Redis, though not in memory', async () => {
    const controllers = [routeWith(RateLimit(once)), routeWith(RateLimit(once))];
    const resilience = { redis: 'redis://127.0.0.1:1', prefix: 'shop' };
    await expect(bootApp({ controllers, resilience })).rejects.toThrow(
      'share their state in Redis',
    );
    expect(await statusesOf(await bootApp({ controllers }), 2, 'GET', '/')).toEqual([200, 429]);
  });

  it('a decorator used twice, or where it would do nothing', async () => {
    @Injectable()
    @CircuitBreaker()
    class NoMethods {
      onModuleInit() {}
    }
    @Controller()
    class Answering {
      @Get() @Backpressure({ respond: 'accepted', durable: false }) work(@Res() _response) {}
    }
    await expect(bootApp({ controllers: [Answering] })).rejects.toThrow('cannot take @Res()');
    await expect(bootApp({ providers: [NoMethods] })).rejects.toThrow('would protect nothing');
    await expect(bootApp({ controllers: [routeWith(Retry(), Retry())] })).rejects.toThrow('once');
    expect(() => {
      class Static {
        @Retry() static work() {}
      }
      return Static;
    }).toThrow('Static.work @Retry: can protect only a named instance method');
  });

  it('a repeated module', async () => {
    await expect(bootApp({ imports: [ResilienceModule.forRoot({ maxKeys: 5 })] })).rejects.toThrow(
      'is set up more than once',
    );
  });

  it('any value of any option, unless it works', async () => {
    const places = {
      module: ['prefix', 'storeTimeout', 'globalRateLimit', 'rateLimits', 'trustProxy', 'maxKeys'],
      more: ['clientIpHeader', 'overload', 'http', 'refusalBody', 'rateLimitHeaders', 'queues'],
      rateLimits: ['limit', 'window', 'algorithm', 'burst', 'key', 'cost', 'block', 'early'],
      circuits: [
        'timeout',
        'window',
        'slowCall',
        'resetTimeout',
        'halfOpenProbes',
        'key',
        'shared',
      ],
      queues: ['concurrency', 'maxDepth', 'maxWait', 'overflow', 'priority', 'keep', 'respond'],
      retries: ['attempts', 'backoff', 'retryIf', 'budget'],
    };
    const option = fc.constantFrom(
      ...Object.entries(places).flatMap(([place, names]) => names.map((name) => [place, name])),
    );
    const value = fc.oneof(
      fc.anything({ withBigInt: true, withNullPrototype: true }),
      fc.constantFrom('', ' 5 ', '1 Minute', '1e3', 'TRUE', 1.5, NaN, 2 ** 53, '9'.repeat(200)),
    );
    await fc.assert(
      fc.asyncProperty(option, value, async ([place, name], given) => {
        const policy = { ...(place === 'rateLimits' && once), [name]: given };
        const options = ['module', 'more'].includes(place) ? policy : { [place]: { one: policy } };
        try {
          const imports = [ResilienceModule.forRoot(options)];
          await (await Test.createTestingModule({ imports }).compile()).close();
        } catch (error) {
          expect(error).toBeInstanceOf(ResilienceConfigError);
          expect(error.message).toContain(name);
        }
      }),
      { seed: 11, numRuns: 600 },
    );
  });
});

describe('options', () => {
  it("in the module override a decorator's, option by option, as typed in the environment", async () => {
    const app = await bootApp({
      controllers: [
        routeWith(RateLimit({ name: 'login', limit: 1, window: ' 2 Minutes', cost: 5 })),
      ],
      resilience: {
        redis: '',
        rateLimits: { login: { limit: '2', cost: '1', window: undefined } },
      },
    });
    expect((await app.request('GET', '/')).headers['ratelimit-policy']).toBe('"login";q=2;w=120');
    expect(await statusesOf(app, 2, 'GET', '/')).toEqual([200, 429]);
  });

  @Injectable()
  class Settings {
    @Retry() async refresh() {
      return 'refreshed';
    }
    async createResilienceOptions() {
      return { globalRateLimit: once };
    }
  }
  @Module({ providers: [Settings], exports: [Settings] })
  class SettingsModule {}

  it.each([
    { inject: [Settings], useFactory: (settings) => settings.createResilienceOptions() },
    { useExisting: Settings },
    { useClass: Settings },
  ])('come through forRootAsync, even from a decorated provider: %#', async (source) => {
    const imports = [ResilienceModule.forRootAsync({ imports: [SettingsModule], ...source })];
    const app = await bootApp({ imports, resilience: false });
    expect(await statusesOf(app, 2, 'GET', '/')).toEqual([404, 429]);
    expect(await app.get(Settings).refresh()).toBe('refreshed');
  });

  it('are usable from constructors, and in a test module that is never initialised', async () => {
    @Injectable()
    class Early {
      readonly circuit;
      constructor(circuits: CircuitRegistry) {
        this.circuit = circuits.get('payments');
      }
      @CircuitBreaker({ name: 'payments' }) async charge() {}
    }
    const imports = [ResilienceModule.forRoot({ rateLimits: { login: once } })];
    const module = await Test.createTestingModule({ imports, providers: [Early] }).compile();
    module.get(Early).circuit.forceOpen();
    await expect(module.get(Early).charge()).rejects.toMatchObject({ code: 'circuit_open' });
    expect(await module.get(RateLimiter).consume('login', 'ann')).toMatchObject({ remaining: 0 });
    await module.close();
  });
});
