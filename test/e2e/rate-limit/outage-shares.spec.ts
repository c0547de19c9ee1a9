import { afterEach, beforeEach, describe, expect, it, jest } from '@jest/globals';
import { Injectable, Logger } from '@nestjs/common';
import fc from 'fast-check';
import { RateLimit, RateLimiter } from 'nestjs-breakwater';
import { ResilienceHealthIndicator, ResilienceHealthModule } from 'nestjs-breakwater/health';
import { bootApp } from '../../support/app.js';
import { connect, limiterRig } from '../../support/limiter-rig.js';
import { RedisServer } from '../../support/redis-server.js';
import { TcpProxy } from '../../support/tcp-proxy.js';
import { eventually, sleep } from '../../support/wait.js';

const MONTH = { limit: 1000, window: { calendar: 'month', anchor: Date.now() - 3_600_000 } };
const POLICIES = {
  local: MONTH,
  deny: { ...MONTH, onStoreError: 'deny' },
  allow: { ...MONTH, onStoreError: 'allow' },
  eventual: { ...MONTH, consistency: 'eventual' },
  brief: { limit: 9, window: 20 },
  short: { limit: 6, window: '1m' },
};
const sum = (numbers: number[]) => numbers.reduce((total, number) => total + number, 0);

let server: RedisServer;
beforeEach(async () => void (server = await RedisServer.start(['--appendonly', 'yes'])));
afterEach(() => server.stop());

async function instance(url = server.url, timeoutMs = 2000) {
  const { redis } = await connect(url, timeoutMs);
  const rig = limiterRig(POLICIES, { redis });
  await redis.presence.start();
  const unrecorded = [];
  rig.events.ofType('unrecorded').subscribe((event) => unrecorded.push(event));
  const used = async (policy: string, key = 'ann') => (await rig.limiter.peek(policy, key)).used;
  const becomes = (up: boolean) => eventually(() => expect(redis.available).toBe(up));
  return { ...rig, redis, unrecorded, used, becomes };
}

async function fleetOf(size: number) {
  const fleet = await Promise.all(Array.from({ length: size }, () => instance()));
  for (const { redis } of fleet)
    await eventually(() => expect(redis.presence.fleetSize).toBe(size));
  return fleet;
}

async function whileRedisRestarts(fleet, work: () => Promise<unknown>) {
  await server.kill();
  for (const { becomes } of fleet) await becomes(false);
  await work();
  await server.launch();
  for (const { becomes } of fleet) await becomes(true);
}

describe('through a restart of Redis', () => {
  it('each instance admits its share of what it last saw left, and that is recorded once', async () => {
    const fleet = await fleetOf(2);
    const [a, b] = fleet;
    await a.limiter.consume('local', 'spent', 1000);
    await a.limiter.consume('local', 'ann', 900);
    for (const key of ['spent', 'ann']) await b.used('local', key);
    const admitted = (policy, key) =>
      Promise.all(fleet.map((one) => one.admitted(policy, key, 1200)));
    await whileRedisRestarts(fleet, async () => {
      expect(await admitted('local', 'spent')).toEqual([0, 0]);
      expect(await admitted('local', 'ann')).toEqual([50, 50]);
      expect(await admitted('local', 'unseen')).toEqual([500, 500]);
      expect(await admitted('allow', 'ann')).toEqual([1200, 1200]);
      expect(await admitted('short', 'ann')).toEqual([6, 6]);
      expect(await a.limiter.consume('local', 'ann')).toMatchObject({
        used: 950,
        retryAfterMs: 1000,
      });
    });
    const keys = [
      ['local', 'spent'],
      ['local', 'ann'],
      ['local', 'unseen'],
      ['allow', 'ann'],
      ['short', 'ann'],
    ];
    await b.used('local');
    const used = await Promise.all(keys.map(([policy, key]) => a.used(policy, key)));
    expect(used).toEqual([1000, 1000, 1000, 2400, 0]);
    await eventually(async () => expect(await server.client.keys('*receipt*')).toEqual([]));
  });

  it.each(['local', 'deny', 'allow', 'eventual'])(
    'a correction is recorded once under %s',
    async (policy) => {
      const app = await instance();
      const [more, less] = [
        await app.limiter.reserve(policy, 'ann', 10),
        await app.limiter.reserve(policy, 'ann', 50),
      ];
      await whileRedisRestarts([app], async () => {
        await more.settle(900);
        await less.settle(5);
      });
      await eventually(async () => expect(await (await instance()).used(policy)).toBe(905));
      expect([await app.used(policy), app.unrecorded]).toEqual([905, []]);
    },
  );

  it('a call that was admitted in the outage is corrected after it', async () => {
    const app = await instance();
    let reservation;
    await whileRedisRestarts(
      [app],
      async () => (reservation = await app.limiter.reserve('local', 'ann', 400)),
    );
    expect(await app.used('local')).toBe(400);
    expect((await reservation.settle(7)).used).toBe(7);
  });

  it('an instance that closes waits for Redis to take what it owes', async () => {
    const app = await instance();
    let closing;
    await whileRedisRestarts([app], async () => {
      await app.limiter.consume('local', 'ann', 30);
      closing = app.limits.close();
    });
    await closing;
    expect([await (await instance()).used('local'), app.unrecorded]).toEqual([30, []]);
  });
});

it('counts every charge and correction once, whichever replies are lost', async () => {
  const proxy = await TcpProxy.start(server.port);
  const [app, judge] = [await instance(proxy.url), await instance()];
  const call = fc.record({
    estimate: fc.nat(20),
    actual: fc.nat(20),
    loses: fc.constantFrom('nothing', 'charge', 'correction'),
  });
  let run = 0;
  const calls = fc.array(call, { minLength: 3, maxLength: 6 });
  const property = fc.asyncProperty(
    fc.constantFrom('local', 'deny'),
    calls,
    async (policy, calls) => {
      const key = `customer${run++}`;
      let owed = 0;
      for (const { estimate, actual, loses } of calls) {
        if (loses === 'charge') proxy.replies = 'cut-once';
        const reservation = await app.limiter.reserve(policy, key, estimate).catch(() => undefined);
        if (loses === 'correction') proxy.replies = 'cut-once';
        await reservation?.settle(actual);
        if (reservation) owed += actual;
        await app.becomes(true);
      }
      await eventually(() => expect((app.limits as any).store.journal.busy).toBe(false));
      expect(await judge.used(policy, key)).toBe(owed);
    },
  );
  await fc
    .assert(property, { seed: 3, numRuns: Number(process.env.MODEL_RUNS ?? 6) })
    .finally(() => proxy.stop());
  expect(sum(app.stats().map(({ storeErrors }) => storeErrors))).toBeGreaterThan(5);
});

it('sums what waits by key, and gives up the oldest with their amounts past its bound', async () => {
  const app = await instance();
  await whileRedisRestarts([app], async () => {
    await app.admitted('allow', 'ann', 5000);
    const { journal } = (app.limits as any).store;
    expect(journal.entries).toBe(1);
    for (let key = 0; key < 100_000; key++)
      void app.limiter.consume('allow', `10.${key >> 16}.${(key >> 8) & 255}.${key & 255}`, 2);
    expect(journal.entries).toBeLessThanOrEqual(100_000);
    const lost = app.unrecorded.flatMap(({ usage }) => usage);
    expect(lost.length + journal.entries).toBe(100_001);
    expect(lost.slice(0, 2)).toMatchObject([{ permits: 5000 }, { client: '10.0.0.0', permits: 2 }]);
    journal.giveUp(journal.takeOut([...journal.waiting.keys()]), 'the test is over');
  });
});

it('keeps nothing for permits that have come back during the outage', async () => {
  const app = await instance();
  await whileRedisRestarts([app], async () => {
    for (let call = 0; call < 4; call++) {
      await app.limiter.reserve('brief', 'ann', 1);
      await sleep(30);
    }
    expect((app.limits as any).store.journal.entries).toBe(1);
  });
});

describe('in an app', () => {
  const starts: number[] = [];

  @Injectable()
  class Service {
    @RateLimit({ limit: 12, window: '1s', wait: '1m' }) async paced() {
      starts.push(performance.now());
    }
  }

  async function boot(rateLimits = {}) {
    const resilience = { redis: server.url, prefix: 'shop', storeTimeout: '2s', rateLimits };
    const app = await bootApp({
      imports: [ResilienceHealthModule],
      providers: [Service],
      resilience,
    });
    const health = async () => (await app.get(ResilienceHealthIndicator).check()).resilience;
    return { ...app, health };
  }
  const mostWithin = (spanMs: number) =>
    Math.max(
      ...starts.map((from) => starts.filter((at) => at >= from && at < from + spanMs).length),
    );

  it("three instances keep a provider's limit before, during and after an outage", async () => {
    starts.length = 0;
    const fleet = [await boot(), await boot(), await boot()];
    await sleep(100);
    const calls = fleet.flatMap(({ get }) =>
      Array.from({ length: 20 }, () => get(Service).paced()),
    );
    await eventually(() => expect(starts).toHaveLength(12));
    await server.kill();
    await eventually(() => expect(starts.length).toBeGreaterThanOrEqual(36));
    await server.launch();
    await Promise.all(calls);
    expect(mostWithin(800)).toBe(12);
  });

  it('an instance that never saw the fleet sends one call a window', async () => {
    starts.length = 0;
    await server.kill();
    const { get } = await boot();
    await Promise.all([get(Service).paced(), get(Service).paced()]);
    expect(starts[1] - starts[0]).toBeGreaterThan(950);
  });

  it('logs the amounts that it could not record when it closes', async () => {
    const app = await boot({ tokens: { ...MONTH, key: 'user' } });
    const reservation = await app.get(RateLimiter).reserve('tokens', 'ann', 10);
    await server.kill();
    await eventually(async () => expect((await app.health()).degraded).toBe(true));
    await reservation.settle(900);
    const log = jest.spyOn(Logger.prototype, 'error');
    await app.close();
    const message =
      'Usage of tokens was not recorded, since the app closed while Redis was away: 890 for ann';
    expect(log.mock.calls).toContainEqual([expect.objectContaining({ message })]);
    log.mockRestore();
  });

  it.each([
    ['volatile-ttl', { tokens: MONTH }, true],
    ['allkeys-lru', { tokens: MONTH }, true],
    ['noeviction', { tokens: MONTH }, false],
    ['allkeys-lru', { short: POLICIES.short }, false],
  ])('says whether %s can evict the quotas of %j', async (policy, rateLimits, canEvict) => {
    await server.client.config('SET', 'maxmemory', '100mb', 'maxmemory-policy', policy);
    const log = jest.spyOn(Logger.prototype, 'error');
    const app = await boot(rateLimits);
    await app.get(RateLimiter).peek(Object.keys(rateLimits)[0], 'ann');
    const warning = expect.stringMatching(`quotas can be evicted.*${policy}`);
    await eventually(async () => {
      expect((await app.health()).storeErrors).toEqual(canEvict ? { redis: warning } : {});
    });
    expect(log.mock.calls).toMatchObject(canEvict ? [[{ message: warning }]] : []);
    log.mockRestore();
  });
});
