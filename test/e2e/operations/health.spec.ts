import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Injectable } from '@nestjs/common';
import { HealthCheck, HealthCheckService, TerminusModule } from '@nestjs/terminus';
import { Backpressure, CircuitRegistry, QueueRegistry, RateLimiter } from 'nestjs-breakwater';
import { ResilienceHealthIndicator, ResilienceHealthModule } from 'nestjs-breakwater/health';
import { ADAPTERS, bootApp, type AppSetup } from '../../support/app.js';
import { send } from '../../support/http-client.js';
import { bootShop, fillQueue, Shop } from '../../support/observed-app.js';
import { startFixture } from '../../support/process.js';
import { RedisServer } from '../../support/redis-server.js';
import { eventually, sleep } from '../../support/wait.js';

@Controller('ready')
class ReadyController {
  constructor(
    private readonly health: HealthCheckService,
    private readonly indicator: ResilienceHealthIndicator,
  ) {}

  @Get()
  @HealthCheck()
  ready() {
    return this.health.check([() => this.indicator.check()]);
  }
}

async function boot(setup: AppSetup = {}) {
  const imports = [TerminusModule, ResilienceHealthModule];
  const app = await bootShop({ ...setup, imports, controllers: [ReadyController] });
  const ready = async () => {
    const { status, body } = await app.request('GET', '/ready');
    return { code: status, ...body.details.resilience };
  };
  return { ...app, ready };
}

describe.each([
  ['11', 'up'],
  ['12', 'degraded'],
])('on Terminus %s', (version, degradedStatus) => {
  it('fails readiness only for a critical circuit or shutdown, and never liveness', async () => {
    const fixture = await startFixture('health', { TERMINUS: version });
    const probe = async () => {
      const ready = await send(fixture.ready.url, 'GET', '/health/ready');
      const live = await send(fixture.ready.url, 'GET', '/health/live');
      return { ready: ready.status, live: live.status, ...ready.body.details.resilience };
    };
    try {
      expect(fixture.ready.terminusVersion).toMatch(new RegExp(`^${version}\\.`));
      expect(await probe()).toMatchObject({ ready: 200, live: 200 });

      await fixture.ask({ circuit: 'payments', action: 'forceOpen' });
      expect(await probe()).toMatchObject({
        ready: 200,
        status: degradedStatus,
        degraded: true,
        circuits: { payments: 'open' },
      });

      await fixture.ask({ circuit: 'database', action: 'forceOpen' });
      expect(await probe()).toMatchObject({
        ready: 503,
        live: 200,
        status: 'down',
        circuits: { payments: 'open', database: 'open' },
      });

      await fixture.ask({ circuit: 'database', action: 'reset' });
      expect(await probe()).toMatchObject({ ready: 200 });

      fixture.child.kill('SIGTERM');
      await eventually(async () => {
        const result = await probe();
        expect(result).toMatchObject({ ready: 503, live: 200 });
        expect(result.problems[0]).toBe('The instance is shutting down');
      });
    } finally {
      await fixture.stop();
    }
  });
});

it.each(ADAPTERS)('reports a full queue, past any global limit, on %s', async (adapter) => {
  const app = await boot({ adapter, resilience: { globalRateLimit: { limit: 0, window: '1m' } } });
  await eventually(async () => {
    expect(await app.ready()).toMatchObject({ code: 200, status: 'up', problems: [] });
  });
  const finish = fillQueue(app.get(Shop));
  await sleep(20);
  const result = await app.ready();
  await finish();
  expect(result).toMatchObject({
    code: 200,
    status: 'degraded',
    queues: { exports: { depth: 2, maxDepth: 2, running: 1 } },
  });
  expect(result.problems).toContain('Queue exports is full');
  expect(result.queues.exports.oldestAgeMs).toBeGreaterThan(10);
});

it('is ready again when a critical circuit may be tried, with no call to move it', async () => {
  const database = { consecutiveFailures: 1, resetTimeout: '300ms' };
  const app = await boot({ resilience: { circuits: { database } } });
  const circuit = app.get(CircuitRegistry).get('database');
  await expect(circuit.execute(() => Promise.reject(new Error('away')))).rejects.toThrow('away');
  expect((await app.get(ResilienceHealthIndicator).check('own')).own.status).toBe('down');
  await eventually(async () => {
    expect(await app.ready()).toMatchObject({ code: 200, circuits: { database: 'half-open' } });
  });
});

it('reports a stalled event loop', async () => {
  const app = await boot();
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1100);
  const { resilience } = await app.get(ResilienceHealthIndicator).check();
  expect(resilience.status).toBe('degraded');
  expect(resilience.eventLoop.delayMs).toBeGreaterThan(1000);
});

it('answers without Redis while it is frozen, and stays ready', async () => {
  @Injectable()
  class Invoices {
    @Backpressure({ name: 'invoices', durable: true })
    async render() {}
  }
  const redis = await RedisServer.start();
  const app = await boot({ resilience: { redis: redis.url, prefix: 'h' }, providers: [Invoices] });
  const storeBecomes = (state: string) =>
    eventually(async () => {
      await app.get(RateLimiter).consume('products', String(Math.random()));
      expect(await app.ready()).toMatchObject({ code: 200, stores: { redis: state } });
    });
  try {
    await storeBecomes('up');
    await app.get(QueueRegistry).get('invoices').enqueue();
    redis.freeze();
    const nextTurn = new Promise((resolve) => setImmediate(resolve, 'waited'));
    const check = app.get(ResilienceHealthIndicator).check();
    expect(await Promise.race([check, nextTurn])).toHaveProperty('resilience.queues.invoices');
    await storeBecomes('down');
    expect(await app.ready()).toMatchObject({ status: 'degraded' });
    redis.thaw();
    await storeBecomes('up');
  } finally {
    redis.thaw();
    await app.close();
    await redis.stop();
  }
});

it("gives the cause of an outage, and not Redis's address", async () => {
  const redis = await RedisServer.start();
  const app = await boot({ resilience: { redis: redis.url, prefix: 'h' } });
  await redis.stop();
  await eventually(async () =>
    expect((await app.ready()).storeErrors).toEqual({ redis: 'ECONNREFUSED' }),
  );
});

it('says so when ResilienceModule is missing', async () => {
  await expect(bootApp({ resilience: false, imports: [ResilienceHealthModule] })).rejects.toThrow(
    'import ResilienceModule.forRoot()',
  );
});
