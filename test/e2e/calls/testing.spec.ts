import { describe, expect, it, jest } from '@jest/globals';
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

describe('a policy that needs Redis', () => {
  @Injectable()
  class Fleet {
    sent: string[] = [];

    @CircuitBreaker({ name: 'rates', shared: true, resetTimeout: '1m' })
    async rates() {
      return 7;
    }

    @Backpressure({ name: 'invoices', durable: true })
    async render(order: string) {
      return `Invoice for ${order}`;
    }

    @Backpressure({ name: 'mail', durable: true, respond: 'accepted', attempts: 2, concurrency: 1 })
    async mail(to: string): Promise<any> {
      this.sent.push(to);
    }
  }
  const setup = { controllers: [], providers: [Fleet] };

  async function bootFleet(options: object) {
    const imports = [ResilienceTestingModule.forRoot(options)];
    const { get } = await bootApp({ ...setup, imports });
    return { fleet: get(Fleet), faults: get(FaultInjector), queues: get(QueueRegistry) };
  }

  it('runs a shared circuit in memory, on the manual clock', async () => {
    const clock = new ManualClock();
    const { fleet, faults } = await bootFleet({ clock });
    faults.fail('rates', { times: 5 });
    for (let i = 0; i < 5; i++) await expect(fleet.rates()).rejects.toThrow('Injected failure');
    expect(await outcomeOf(fleet.rates())).toBe('circuit_open');
    await clock.advance('2m');
    expect(await fleet.rates()).toBe(7);
  });

  it("runs a durable queue in memory, with its jobs' attempts", async () => {
    const clock = new ManualClock();
    const { fleet, faults, queues } = await bootFleet({ clock });
    expect(await fleet.render('A-1')).toBe('Invoice for A-1');
    const recipients = ['a', 'b', 'c'];
    faults.fail('mail', { times: recipients.length });
    const jobs = await Promise.all(recipients.map((to) => fleet.mail(to)));
    await clock.advance('10m');
    for (const { jobId } of jobs) {
      expect(await queues.get('mail').job(jobId)).toMatchObject({
        state: 'completed',
        attempts: 2,
      });
    }
    expect(fleet.sent.toSorted()).toEqual(recipients);
  });

  it('uses the Redis that a test gives it', async () => {
    const server = await RedisServer.start();
    try {
      const imports = [ResilienceTestingModule.forRoot()];
      const resilience = { redis: server.url, prefix: 'test' };
      const app = await bootApp({ ...setup, imports, resilience });
      await app.get(Fleet).mail('to@example.test');
      expect(await server.client.keys('test:mail:*')).not.toEqual([]);
      await app.close();
    } finally {
      await server.stop();
    }
  });

  it('still stops the boot of an app without the testing module', () =>
    expect(bootApp(setup)).rejects.toThrow('needs Redis'));
});

describe.each<[string, () => object]>([
  ['functions', () => new Proxy({}, { get: (_, key) => (key === 'then' ? undefined : jest.fn()) })],
  ['an empty object', () => ({})],
])('useMocker, with %s for everything', (_name, mocker) => {
  class Ledger {}

  @Controller()
  class Till {
    constructor(readonly ledger: Ledger) {}

    @Get('total')
    @RateLimit({ limit: 1, window: '1d' })
    @CircuitBreaker()
    async total() {
      return 7;
    }
  }

  async function statusesWith(imports: any[]) {
    const module = await Test.createTestingModule({ imports, controllers: [Till] })
      .useMocker(mocker)
      .compile();
    const app = module.createNestApplication({ logger: false, forceCloseConnections: true });
    try {
      await app.listen(0, '127.0.0.1');
      const url = `${await app.getUrl()}/total`;
      return [(await fetch(url)).status, (await fetch(url)).status];
    } finally {
      await app.close();
    }
  }

  it('a method runs in a module without ours', async () => {
    const module = await Test.createTestingModule({ providers: [Billing] })
      .useMocker(mocker)
      .compile();
    expect(await module.get(Billing).charge()).toBe(1);
    expect(await firstValueFrom(module.get(Billing).rates())).toBe(7);
  });

  it('a route is protected with our module, and then just runs without it', async () => {
    expect(await statusesWith([ResilienceModule.forRoot()])).toEqual([200, 429]);
    expect(await statusesWith([])).toEqual([200, 200]);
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

it('warns that its clock does not move the time in Redis', async () => {
  const redis = await RedisServer.start();
  const warn = jest.spyOn(process, 'emitWarning').mockImplementation(() => undefined);
  try {
    await boot({ clock: new ManualClock() });
    expect(warn).not.toHaveBeenCalled();
    const resilience = { redis: redis.url, prefix: 'a' };
    await (await boot({ clock: new ManualClock() }, { resilience })).close();
    expect(warn).toHaveBeenCalledWith(expect.stringContaining("does not move Redis's time"));
  } finally {
    warn.mockRestore();
    await redis.stop();
  }
});
