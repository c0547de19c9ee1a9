import { afterAll, beforeAll, beforeEach, describe, expect, it, jest } from '@jest/globals';
import { connect, limiterRig } from '../../support/limiter-rig.js';
import { RedisServer } from '../../support/redis-server.js';
import { eventually, sleep } from '../../support/wait.js';
import { ALGORITHMS } from '../../../libs/resilience/src/policies/rate-limit/algorithms/algorithms.js';

let server: RedisServer;
beforeAll(async () => void (server = await RedisServer.start()));
beforeEach(() => server.client.flushall());
afterAll(() => server.stop());

const FIVE = { rule: { limit: 5, window: '1m' } };

async function instance(policies, options = {}) {
  const { redis } = await connect(server.url);
  const rig = limiterRig(policies, { redis, ...options });
  return { ...rig, scriptCalls: jest.spyOn(redis, 'run').mock.calls };
}

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

it('admits exactly the limit across instances, with two script calls each', async () => {
  const fleet = [await instance(FIVE), await instance(FIVE)];
  expect(sum(await Promise.all(fleet.map((one) => one.admitted('rule', 'ann', 100))))).toBe(5);
  expect(fleet.map(({ scriptCalls }) => scriptCalls.length)).toEqual([2, 2]);
});

it('decides a burst far larger than one script call', async () => {
  const { admitted, stats } = await instance({ rule: { limit: 9000, window: '1m' } });
  expect(await admitted('rule', 'ann', 12_000)).toBe(9000);
  expect(stats()[0].storeErrors).toBe(0);
});

it.each(Object.keys(ALGORITHMS))(
  '%s leaves only expiring keys, with no secret in them',
  async (algorithm) => {
    const rule = { algorithm, limit: 50, window: '1h', block: '1m', count: 'failures' };
    const { limits, limiter, charge } = await instance({ rule });
    for (const outcome of ['failure', 'success', 'failure']) {
      const call = charge('rule', 'secret-1');
      await limits.decide([call]);
      limits.settle(call, outcome);
      await sleep(3);
    }
    await limiter.block('rule', 'secret-2', '1m');
    await limiter.refund('rule', 'secret-3');
    await limiter.peek('rule', 'secret-4');
    const keys = await server.client.keys('*');
    expect(keys).toHaveLength(3);
    for (const key of keys) {
      expect(key).toMatch(/^test:rl1:rule:\w\w3600000:\{#[\w-]{22}\}(:kept)?$/);
      expect(await server.client.pttl(key)).toBeGreaterThan(0);
    }
  },
);

it('reads a value in format 1', async () => {
  const now = Number((await server.client.time())[0]) * 1000;
  const doubles = (...numbers) => Buffer.from(Float64Array.from(numbers).buffer);
  const header = doubles(now + 60_000, 5, now + 30_000, 0, 2);
  const value = [header, Buffer.from(Uint32Array.of(1, 1).buffer), doubles(now + 30_000, 2)];
  await server.client.psetex('test:rl1:rule:sw60000:{1.2.3.4}', 60_000, Buffer.concat(value));
  const { limiter } = await instance(FIVE);
  expect((await limiter.consume('rule', '1.2.3.4', 2)).retryAfterMs / 30_000).toBeCloseTo(1, 0);
  expect((await limiter.consume('rule', '1.2.3.4', 3)).retryAfterMs / 30_000).toBeCloseTo(2, 0);
});

it('starts a log on a value that a refund has padded', async () => {
  const { limiter, stats } = await instance({
    rule: { limit: 5, window: '1d', algorithm: 'sliding-log' },
  });
  await limiter.consume('rule', 'ann', 2);
  await limiter.refund('rule', 'ann');
  await sleep(3);
  await limiter.consume('rule', 'ann');
  expect((await limiter.refund('rule', 'ann')).remaining).toBe(4);
  expect((await limiter.consume('rule', 'ann', 5)).retryAfterMs).toBeGreaterThan(86_000_000);
  expect(stats()[0].storeErrors).toBe(0);
});

it.each([2 ** 21 - 1, 2 ** 21, 2 ** 40 + 1])('reports %d permits in use exactly', async (used) => {
  const { limiter } = await instance({ rule: { limit: 2 ** 41, window: '49d' } });
  const resetMs = 49 * 86_400_000;
  expect(await limiter.consume('rule', 'ann', used)).toMatchObject({ used, resetMs });
});

it('reads a sliding window from the value that it has fetched', async () => {
  const { limiter } = await instance({ rule: { limit: 50, window: '6s' } });
  await limiter.consume('rule', 'ann');
  await sleep(250);
  await limiter.consume('rule', 'ann');
  await server.client.config('RESETSTAT');
  expect((await limiter.consume('rule', 'ann', 50)).allowed).toBe(false);
  expect(await server.client.info('commandstats')).not.toContain('getrange');
});

it('counts once across SCRIPT FLUSH', async () => {
  const { limiter } = await instance(FIVE);
  await limiter.consume('rule', 'ann');
  await server.client.script('FLUSH');
  expect((await limiter.consume('rule', 'ann')).remaining).toBe(3);
});

it('lets two versions of a policy run side by side', async () => {
  const versions = [{}, { algorithm: 'token-bucket' }, { window: '1h' }];
  for (const change of versions) {
    const { admitted, stats } = await instance({ rule: { ...FIVE.rule, ...change } });
    expect([await admitted('rule', 'ann', 8), stats()[0].storeErrors]).toEqual([5, 0]);
  }
});

it("goes by Redis's clock, not the instance's", async () => {
  const { admitted, clock, limiter } = await instance(FIVE);
  await admitted('rule', 'ann', 5);
  clock.advanceSync('1h');
  const wallClock = jest.spyOn(Date, 'now').mockReturnValue(Date.now() - 3_600_000);
  const skewed = await instance(FIVE).finally(() => wallClock.mockRestore());
  for (const one of [limiter, skewed.limiter]) {
    expect((await one.consume('rule', 'ann')).retryAfterMs).toBeGreaterThan(45_000);
  }
});

describe('a known refusal', () => {
  it('costs no script call, and is lifted within a second by a reset elsewhere', async () => {
    const [here, there] = [await instance(FIVE), await instance(FIVE)];
    await here.admitted('rule', 'ann', 6);
    expect(await here.admitted('rule', 'ann', 200)).toBe(0);
    expect(here.scriptCalls).toHaveLength(1);
    await there.limiter.reset('rule', 'ann');
    await sleep(750);
    expect(await here.admitted('rule', 'ann', 6)).toBe(5);
  });

  it('is lifted at once by a refund here, and does not cover a cheaper call or a higher tier', async () => {
    const { limiter } = await instance(FIVE);
    const passes = async (cost) => (await limiter.consume('rule', 'ann', cost)).allowed;
    expect([await passes(4), await passes(2), await passes(1), await passes(1)]).toEqual([
      true,
      false,
      true,
      false,
    ]);
    expect([await passes({ limit: 6 }), await passes(1)]).toEqual([true, false]);
    await limiter.refund('rule', 'ann', 2);
    expect(await passes(1)).toBe(true);
  });

  it('ends with its wait', async () => {
    const { limiter } = await instance({ rule: { limit: 1, window: 200 } });
    const [, refused] = await Promise.all([1, 2].map(() => limiter.consume('rule', 'ann')));
    await sleep(refused.retryAfterMs + 2);
    expect((await limiter.consume('rule', 'ann')).allowed).toBe(true);
  });
});

describe("consistency 'eventual'", () => {
  const eventual = (algorithm = 'sliding-window') => ({
    rule: { algorithm, limit: 200, window: '1h', consistency: 'eventual' },
  });

  it.each(['sliding-window', 'sliding-log', 'fixed-window', 'token-bucket'])(
    '%s overshoots by at most a tenth of the limit for each instance',
    async (algorithm) => {
      const fleet = await Promise.all([1, 2, 3, 4].map(() => instance(eventual(algorithm))));
      const flood = async ({ admitted }, index) => {
        let passed = 0;
        for (let round = 0; round < 60; round++)
          passed += await admitted('rule', 'ann', 1 + 3 * index);
        return passed;
      };
      // The last instance arrives when the quota is gone, which is the worst case.
      const passed =
        sum(await Promise.all(fleet.slice(0, 3).map(flood))) + (await flood(fleet[3], 9));
      expect(passed).toBeGreaterThanOrEqual(200);
      expect(passed).toBeLessThanOrEqual(200 + 4 * 20);
      for (const { admitted } of fleet)
        await eventually(async () => expect(await admitted('rule', 'ann', 1)).toBe(0));
    },
  );

  it('is exact for a lone instance', async () => {
    const { admitted } = await instance(eventual());
    const rounds = [];
    for (let round = 0; round < 40; round++) {
      rounds.push(admitted('rule', 'ann', 1 + (round % 17)));
      await new Promise(setImmediate);
    }
    expect(sum(await Promise.all(rounds))).toBe(200);
  });

  it('decides without waiting, and tells Redis soon or at shutdown', async () => {
    const [here, there] = [await instance(eventual()), await instance(eventual())];
    const left = async () => (await there.limiter.peek('rule', 'ann')).remaining;
    expect(await here.limiter.consume('rule', 'ann', 3)).toMatchObject({ remaining: 197 });
    expect(here.scriptCalls).toEqual([]);
    await eventually(async () => expect(await left()).toBe(197));
    here.limiter.consume('rule', 'ann');
    await here.limits.close();
    expect(await left()).toBe(196);
  });

  it('gives back what a refused stage took', async () => {
    const { limits, limiter, charge } = await instance({
      ...eventual(),
      none: { limit: 0, window: 1 },
    });
    for (const cost of [1, 15])
      await limits.decide([charge('rule', 'ann', cost), charge('none', 'ann', cost)]);
    expect((await limiter.peek('rule', 'ann')).remaining).toBe(200);
  });

  it('gives no share to a client that it knows to be blocked', async () => {
    const { limiter, admitted } = await instance(eventual());
    await limiter.block('rule', 'ann', '1h');
    await sleep(600);
    expect(await admitted('rule', 'ann', 5)).toBe(0);
  });

  it('asks Redis about keys that it has no room for', async () => {
    const { limiter, scriptCalls } = await instance(eventual(), { maxKeys: 1 });
    await limiter.consume('rule', 'ann');
    expect(scriptCalls).toEqual([]);
    expect(await limiter.consume('rule', 'bob')).toMatchObject({ remaining: 199 });
    expect(scriptCalls).not.toEqual([]);
  });
});
