import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Injectable, NotFoundException, Post } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import {
  Backpressure,
  CallSignal,
  CircuitBreaker,
  CircuitRegistry,
  QueueRegistry,
  RateLimit,
  ResilienceModule,
  Retry,
} from 'nestjs-breakwater';
import { FaultInjector, ManualClock, ResilienceTestingModule } from 'nestjs-breakwater/testing';
import { firstValueFrom, Observable, of } from 'rxjs';
import { ADAPTERS, bootApp, type AppSetup } from '../../support/app.js';
import { outcomeOf } from '../../support/breaker-rig.js';
import { statusesOf } from '../../support/http-client.js';
import { RedisServer } from '../../support/redis-server.js';

@Injectable()
class Billing {
  runs = 0;

  @CircuitBreaker({ name: 'payments', timeout: '2s', resetTimeout: '1h' })
  async charge(@CallSignal() _signal?: AbortSignal) {
    return ++this.runs;
  }

  @CircuitBreaker('payments')
  async refund() {
    return 'refunded';
  }

  @CircuitBreaker()
  rates(): Observable<number> {
    return of(7);
  }

  @Backpressure({ name: 'invoices', concurrency: 1, maxDepth: 0 })
  @Retry()
  async invoice() {
    return 'sent';
  }
}

@Controller()
class Shop {
  @Get('products')
  @RateLimit({ limit: 2, window: '1d' })
  products() {}

  @Post('reports')
  @Backpressure({ name: 'reports', respond: 'accepted', durable: false })
  async report() {
    return { done: true };
  }
}

async function boot(options?: object, setup?: AppSetup) {
  const imports = [ResilienceTestingModule.forRoot(options)];
  const app = await bootApp({ imports, controllers: [Shop], providers: [Billing], ...setup });
  return { ...app, billing: app.get(Billing), faults: app.get(FaultInjector) };
}

describe('a manual clock', () => {
  it.each(ADAPTERS)('steps over a window on %s, and that is no overload', async (adapter) => {
    const clock = new ManualClock();
    const resilience = { overload: true, globalRateLimit: { limit: 3, window: '1m' } };
    const app = await boot({ clock }, { adapter, resilience });
    expect(await statusesOf(app, 4, 'POST', '/reports')).toEqual([202, 202, 202, 429]);
    await clock.advance('61s');
    expect(await statusesOf(app, 4, 'POST', '/reports')).toEqual([202, 202, 202, 429]);
  });

  it('steps over a reset time', async () => {
    const clock = new ManualClock();
    const { billing, faults, get } = await boot({ clock });
    faults.fail('payments');
    for (let i = 0; i < 5; i++) await expect(billing.charge()).rejects.toThrow('Injected failure');
    faults.clear();
    expect(await outcomeOf(billing.charge())).toBe('circuit_open');
    await clock.advance('2h');
    expect(await billing.charge()).toBe(1);
    expect(get(CircuitRegistry).get('payments').state).toBe('closed');
  });

  it.each(['delay', 'backoff'])('lets the app close during a %s', async (wait) => {
    const resilience = { shutdownTimeout: '1h' };
    const { billing, faults, close } = await boot({ clock: new ManualClock() }, { resilience });
    if (wait === 'delay') faults.delay('invoices', '1m');
    else faults.fail('invoices');
    const outcome = outcomeOf(billing.invoice());
    await close();
    expect(await outcome).toBe(wait === 'delay' ? 'sent' : 'Injected failure in invoices');
  });
});

describe('injected faults', () => {
  it('reach every method of a policy, or one method alone', async () => {
    const { billing, faults } = await boot();
    const error = new NotFoundException();
    faults.fail('payments', { error });
    await expect(billing.charge()).rejects.toBe(error);
    await expect(billing.refund()).rejects.toBe(error);
    faults.clear('payments');
    faults.fail('Billing.refund');
    expect(await billing.charge()).toBe(1);
    await expect(billing.refund()).rejects.toThrow('Injected failure in Billing.refund');
  });

  it('end after `times` calls, each attempt of a retry being one', async () => {
    const clock = new ManualClock();
    const { billing, faults } = await boot({ clock });
    faults.fail('invoices', { times: 2 });
    const [result] = await Promise.all([billing.invoice(), clock.advance('10s')]);
    expect(result).toBe('sent');
  });

  it('cause a timeout, after which the method does not run', async () => {
    const clock = new ManualClock();
    const { billing, faults } = await boot({ clock });
    faults.delay('payments', '3s', { times: 1 });
    const [outcome] = await Promise.all([outcomeOf(billing.charge()), clock.advance('5s')]);
    expect(outcome).toBe('timeout');
    expect(await billing.charge()).toBe(1);
  });

  it('fill a queue, in real time too', async () => {
    const { billing, faults } = await boot();
    faults.delay('invoices', '50ms');
    const first = billing.invoice();
    await new Promise(setImmediate);
    expect(await outcomeOf(billing.invoice())).toBe('queue_full');
    expect(await first).toBe('sent');
  });

  it('reach the subscriber of an Observable', async () => {
    const { billing, faults } = await boot();
    faults.fail('Billing.rates', { times: 1 });
    await expect(firstValueFrom(billing.rates())).rejects.toThrow('Injected failure');
    faults.delay('Billing.rates', 1);
    expect(await firstValueFrom(billing.rates())).toBe(7);
  });

  it('work before init(), and stay within their own app', async () => {
    const imports = [ResilienceModule.forRoot(), ResilienceTestingModule.forRoot()];
    const compile = () => Test.createTestingModule({ imports, providers: [Billing] }).compile();
    const [one, other] = [await compile(), await compile()];
    one.get(FaultInjector).fail('payments');
    await expect(one.get(Billing).charge()).rejects.toThrow('Injected failure');
    expect(await other.get(Billing).charge()).toBe(1);
    await Promise.all([one.close(), other.close()]);
  });

  it('refuse an unknown target and bad options', async () => {
    const { faults } = await boot();
    expect(() => faults.fail('paymnets')).toThrow(/fail: 'paymnets' is not .*'payments'/);
    expect(() => faults.delay('Billing.runs', 1)).toThrow("delay: 'Billing.runs' is not");
    expect(() => faults.clear('nothing')).toThrow("clear: 'nothing' is not");
    expect(() => faults.delay('payments', 'soon')).toThrow('must be a duration');
    expect(() => faults.fail('payments', { times: 0 })).toThrow('times must be a whole number');
  });
});

describe('policiesOff', () => {
  it.each(ADAPTERS)('lets everything through on %s', async (adapter) => {
    const resilience = { globalRateLimit: { limit: 0, window: '1m' } };
    const app = await boot({ policiesOff: true }, { adapter, resilience });
    expect(await statusesOf(app, 3, 'GET', '/products')).toEqual([200, 200, 200]);
    expect(await statusesOf(app, 1, 'GET', '/unknown')).toEqual([404]);
    expect((await app.request('POST', '/reports')).body).toEqual({ done: true });
    expect(await Promise.all([app.billing.invoice(), app.billing.invoice()])).toHaveLength(2);
    app.faults.fail('payments', { times: 9 });
    for (let i = 0; i < 9; i++) await expect(app.billing.charge()).rejects.toThrow('Injected');
    expect(await app.billing.charge()).toBe(1);
  });

  it('runs the calls and jobs of a durable queue without contacting Redis', async () => {
    const redis = await RedisServer.start();
    try {
      const resilience = { redis: redis.url, prefix: 'a', queues: { invoices: { durable: true } } };
      const { billing, get, close } = await boot({ policiesOff: true }, { resilience });
      expect(await billing.invoice()).toBe('sent');
      const queue = get(QueueRegistry).get('invoices');
      const { jobId } = await queue.enqueue();
      await new Promise(setImmediate);
      expect(await queue.job(jobId)).toMatchObject({ state: 'completed', result: 'sent' });
      await close();
      expect(await redis.client.info('stats')).toContain('total_connections_received:1\r');
    } finally {
      await redis.stop();
    }
  });

  it('still checks options', async () => {
    const resilience = { circuits: { payments: { timeout: 'soon' } } };
    await expect(boot({ policiesOff: true }, { resilience })).rejects.toThrow('timeout must be');
  });
});

it('says what is wrong with its own set-up', async () => {
  await expect(boot({ clock: 'manual' })).rejects.toThrow('clock must be a ManualClock');
  await expect(boot({ off: true })).rejects.toThrow('off is not an option');
  await expect(boot({}, { resilience: false, controllers: [], providers: [] })).rejects.toThrow(
    'needs ResilienceModule',
  );
  const imports = [ResilienceTestingModule.forRoot(), ResilienceTestingModule.forRoot()];
  await expect(boot({}, { imports })).rejects.toThrow('more than once');
});
