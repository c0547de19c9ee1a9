import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { Controller, Get, Inject, Injectable, Module, Scope, type Provider } from '@nestjs/common';
import { LazyModuleLoader, ModuleRef } from '@nestjs/core';
import { Test } from '@nestjs/testing';
import {
  Backpressure,
  CallSignal,
  CircuitBreaker,
  RateLimit,
  ResilienceModule,
  Retry,
} from 'nestjs-breakwater';
import { ResilienceTestingModule } from 'nestjs-breakwater/testing';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { statusesOf } from '../../support/http-client.js';

const limited = (call: unknown) => expect(call).rejects.toMatchObject({ code: 'rate_limited' });

function mailerClass() {
  @Injectable()
  class Mailer {
    @RateLimit({ limit: 1, window: '1m' }) async send() {
      return 'sent';
    }
  }
  return Mailer;
}

@Injectable()
class Billing {
  constructor(@Inject('gateway') private readonly gateway: { pay(signal: AbortSignal): string }) {}

  @RateLimit('defined-elsewhere')
  @Backpressure({ name: 'charges', durable: true })
  @Retry('defined-elsewhere')
  @CircuitBreaker('defined-elsewhere')
  async charge(@CallSignal() signal?: AbortSignal) {
    return this.gateway.pay(signal);
  }

  @CircuitBreaker({ shared: true }) async *lines() {
    yield 'line';
  }
}

const gateway = { pay: (signal: AbortSignal) => (signal.aborted ? 'aborted' : 'paid') };
const providers = [Billing, { provide: 'gateway', useValue: gateway }];

afterEach(() => void jest.restoreAllMocks());

describe('in a unit test the method just runs', () => {
  it('on an instance made with new', async () => {
    const billing = new Billing(gateway);
    expect(await billing.charge()).toBe('paid');
    expect(await billing.lines().next()).toEqual({ value: 'line', done: false });
  });

  it.each(ADAPTERS)('in a testing module without ours, on %s', async (adapter) => {
    @Controller()
    class Routes {
      constructor(private readonly billing: Billing) {}
      @Get() @RateLimit({ limit: 0, window: '1m' }) @CircuitBreaker() pay() {
        return this.billing.charge();
      }
    }
    const app = await bootApp({ adapter, resilience: false, providers, controllers: [Routes] });
    expect((await app.request('GET', '/')).text).toBe('paid');
  });

  it('under policiesOff, with no policy defined and no Redis', async () => {
    const imports = [ResilienceTestingModule.forRoot({ policiesOff: true })];
    const app = await bootApp({ imports, providers });
    expect(await app.get(Billing).charge()).toBe('paid');
  });

  it('after the last application has closed, or failed to boot', async () => {
    await (await bootApp({})).close();
    await expect(bootApp({ providers })).rejects.toThrow('Billing.charge');
    expect(await new Billing(gateway).charge()).toBe('paid');
  });
});

describe('outside a test a decorator never does nothing', () => {
  const inProduction = () => jest.replaceProperty(process, 'env', { NODE_ENV: 'production' });

  it('so a missing module stops the boot', async () => {
    inProduction();
    await expect(bootApp({ providers: [mailerClass()], resilience: false })).rejects.toThrow(
      'import ResilienceModule.forRoot()',
    );
  });

  it('so an instance with no application says so', async () => {
    inProduction();
    await expect(new (mailerClass())().send()).rejects.toThrow('Mailer.send: cannot be protected');
  });
});

describe('while one application is open', () => {
  const ways: Record<string, (Mailer: any) => Provider> = {
    'a request-scoped factory': (Mailer) => ({
      provide: 'mailer',
      scope: Scope.REQUEST,
      useFactory: () => new Mailer(),
    }),
    'a transient factory': (Mailer) => ({
      provide: 'mailer',
      scope: Scope.TRANSIENT,
      useFactory: async () => new Mailer(),
    }),
    'a transient class': (Mailer) => ({
      provide: 'mailer',
      scope: Scope.TRANSIENT,
      useClass: Mailer,
    }),
    'a frozen value': (Mailer) => ({ provide: 'mailer', useValue: Object.freeze(new Mailer()) }),
    'a proxy': (Mailer) => ({ provide: 'mailer', useFactory: () => new Proxy(new Mailer(), {}) }),
  };

  it.each(Object.keys(ways))('an instance from %s is protected', async (way) => {
    @Controller()
    class Routes {
      constructor(@Inject('mailer') private readonly mailer: any) {}
      @Get() send() {
        return this.mailer.send();
      }
    }
    const app = await bootApp({ providers: [ways[way](mailerClass())], controllers: [Routes] });
    expect(await statusesOf(app, 2, 'GET', '/')).toEqual([200, 429]);
  });

  it('every other way to reach the method shares its limit', async () => {
    const Mailer = mailerClass();
    const app = await bootApp({});
    const { send } = new Mailer();
    expect(await new Mailer().send()).toBe('sent');
    await limited((await app.get(ModuleRef).create(Mailer)).send());
    await limited(send());
    await limited(send.call({}));
  });

  it('a method that its own constructor calls is protected', async () => {
    class Eager extends mailerClass() {
      readonly first = this.send();
    }
    const app = await bootApp({ providers: [Eager] });
    expect(await app.get(Eager).first).toBe('sent');
    await limited(app.get(Eager).send());
  });

  it('the instance shows nothing of ours', async () => {
    const Mailer = mailerClass();
    const mailer = (await bootApp({ providers: [Mailer] })).get(Mailer);
    expect(Reflect.ownKeys({ ...mailer })).toEqual([]);
  });

  it('a lazy module with a bad option fails its calls', async () => {
    @Injectable()
    class Bad {
      @Retry({ attempts: 0 }) async work() {}
    }
    @Module({ providers: [Bad] })
    class Lazy {}
    const loaded = await (
      await bootApp({})
    )
      .get(LazyModuleLoader)
      .load(() => Lazy, { logger: false });
    await expect(loaded.get(Bad).work()).rejects.toThrow('Bad.work @Retry: attempts must be');
  });
});

it('with two applications open, an instance of neither says so', async () => {
  const open = () => Test.createTestingModule({ imports: [ResilienceModule.forRoot()] }).compile();
  const modules = [await open(), await open()];
  await expect(new (mailerClass())().send()).rejects.toThrow('2 applications are open');
  for (const module of modules) await module.close();
});
