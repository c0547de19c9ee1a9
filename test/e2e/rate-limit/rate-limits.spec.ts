import { afterAll, beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import { connect, limiterRig } from '../../support/limiter-rig.js';
import { RedisServer } from '../../support/redis-server.js';
import { eventually } from '../../support/wait.js';

let server: RedisServer;
beforeAll(async () => void (server = await RedisServer.start()));
beforeEach(() => server.client.flushall());
afterAll(() => server.stop());

const LOGIN = { limit: 5, window: '1m', block: '10m', count: 'failures' };

describe.each(['memory', 'redis'])('in %s', (store) => {
  const rig = async (policies) =>
    limiterRig(policies, {
      redis: store === 'redis' ? (await connect(server.url)).redis : undefined,
    });

  it('starts no block for six good logins at once', async () => {
    const { limits, limiter, charge } = await rig({ login: LOGIN });
    const logins = Array.from({ length: 6 }, () => charge('login', 'ann'));
    const refusals = await Promise.all(logins.map((login) => limits.decide([login])));
    expect(refusals.filter(Boolean)).toHaveLength(1);
    limits.settle(logins[0], 'failure');
    for (const login of logins.slice(1)) limits.settle(login, 'success');
    expect(await limiter.consume('login', 'ann')).toMatchObject({ allowed: true, remaining: 3 });
  });

  it('blocks from the fifth failure until a reset', async () => {
    const { limits, limiter, charge } = await rig({ login: LOGIN });
    const fail = async () => {
      const login = charge('login', 'ann');
      await limits.decide([login]);
      limits.settle(login, 'failure');
      return login.decision.retryAfterMs;
    };
    for (let attempt = 0; attempt < 5; attempt++) expect(await fail()).toBe(0);
    expect(await fail()).toBeGreaterThan(590_000);
    await limiter.reset('login', 'ann');
    expect([await fail(), await fail()]).toEqual([0, 0]);
  });

  it('counts and reports a shadow refusal, and admits the call', async () => {
    const { stats, events, admitted } = await rig({
      trial: { limit: 2, window: '1m', shadow: true },
    });
    const seen = [];
    events.subscribe((event) => seen.push(event));
    expect(await admitted('trial', 'ann', 3)).toBe(3);
    expect(seen).toEqual([
      { type: 'refusal', policy: 'trial', code: 'rate_limited', shadow: true },
    ]);
    expect(stats()).toMatchObject([
      { name: 'trial', allowed: 2, refused: 0, shadowRefused: 1, storeErrors: 0 },
    ]);
  });

  it('spends none of an overall budget on refused calls', async () => {
    const { limits, limiter, charge, stats } = await rig({
      own: { limit: 2, window: '1m' },
      budget: { limit: 100, window: '1d' },
    });
    const call = () => limits.decide([charge('budget', 'all'), charge('own', 'ann')]);
    await Promise.all(Array.from({ length: 50 }, call));
    expect((await limiter.peek('budget', 'all')).remaining).toBe(98);
    expect(stats()).toMatchObject([
      { allowed: 2, refused: 48 },
      { allowed: 2, refused: 0 },
    ]);
  });

  it('names the longest wait, also when a shorter refusal is already known', async () => {
    const { limits, charge } = await rig({
      short: { limit: 1, window: '1m' },
      long: { limit: 1, window: '1h' },
    });
    const both = () => limits.decide([charge('short', 'ann'), charge('long', 'ann')]);
    await both();
    await limits.decide([charge('short', 'ann')]);
    for (const refusal of [await both(), await both()]) {
      expect(refusal.charge.policy.identity.name).toBe('long');
    }
  });

  it("answers a leaky bucket's calls when their turns come", async () => {
    const { limiter, clock } = await rig({
      paced: { algorithm: 'leaky-bucket', limit: 1, window: '1h', burst: 3 },
    });
    const answers = [];
    for (let call = 0; call < 4; call++) {
      Promise.resolve(limiter.consume('paced', 'ann')).then(({ allowed }) => {
        answers.push([allowed, Math.round(clock.now() / 3_600_000)]);
      });
    }
    await eventually(() => expect(answers).toHaveLength(2));
    await clock.advance('2h');
    expect(answers).toEqual([
      [true, 0],
      [false, 0],
      [true, 1],
      [true, 2],
    ]);
  });

  it('takes new settings while running, and keeps its counts', async () => {
    const { limiter, admitted, update } = await rig({
      rule: { algorithm: 'token-bucket', limit: 5, window: '1d' },
    });
    expect(await admitted('rule', 'ann', 7)).toBe(5);
    update('rule', { burst: 8 });
    expect(await admitted('rule', 'ann', 7)).toBe(3);
    update('rule', { limit: 20, cost: 4 });
    expect(await admitted('rule', 'ann', 7)).toBe(3);
    update('rule', { shadow: true });
    expect(await admitted('rule', 'ann', 7)).toBe(7);
    update('rule', { block: '30d' });
    expect((await limiter.consume('rule', 'ann')).retryAfterMs).toBe(30 * 86_400_000);
    expect(() => update('rule', { window: '1m' })).toThrow('window cannot change while it runs');
  });

  it('knows without asking that a refused client still is, until that may have changed', async () => {
    const { limits, limiter, charge, update, stats } = await rig({
      rule: { limit: 1, window: '1h' },
    });
    const refused = async () => {
      await limiter.consume('rule', 'ann');
      return (await limits.decide([charge('rule', 'ann')])).charge;
    };
    const first = await refused();
    expect(limits.stillRefuses(first)).toBeGreaterThan(3_500_000);
    limits.countRefusal(first);
    expect(stats()[0]).toMatchObject({ allowed: 1, refused: 2 });
    await limiter.reset('rule', 'ann');
    expect(limits.stillRefuses(first)).toBe(0);
    const second = await refused();
    update('rule', { limit: 2 });
    expect(limits.stillRefuses(second)).toBe(0);
  });

  it('keeps a vast limit exact', async () => {
    const { limiter } = await rig({
      vast: { limit: 1e15, window: '1y', algorithm: 'sliding-log' },
    });
    await limiter.consume('vast', 'ann', 123_456_789_012_345);
    expect((await limiter.consume('vast', 'ann')).remaining).toBe(1e15 - 123_456_789_012_346);
  });
});

it.each([
  [{ window: '1m' }, 'limit is required'],
  [{ limit: -1, window: '1m' }, 'limit must be a whole number of at least 0'],
  [{ limit: 1, window: 'soon' }, 'window must be a duration'],
  [{ limit: 1, window: 1, burst: 2 }, 'burst needs the algorithm'],
  [{ limit: 1, window: 1, key: 'user', early: true }, "early cannot be used with key 'user'"],
  [{ limit: 1, window: 1, key: { header: 'a b' } }, 'key must be'],
  [{ limit: 1, window: 1, consistency: 'eventual', count: 'failures' }, "needs count 'all'"],
  [{ limit: 1, window: 1, consistency: 'eventual', algorithm: 'leaky-bucket' }, 'evenly'],
  [{ limit: 1, window: '1M' }, "could mean minutes ('1m') or months ('30d')"],
  [{ limit: 1, window: 1, consistency: 'eventual', wait: '1s' }, 'cannot be used with wait'],
  [{ limit: 1, window: 1, wait: 'soon' }, 'wait must be a duration'],
  [{ limit: 1, window: 1, cost: 0.5 }, 'cost must be a whole number'],
  [{ limit: 1, window: 1, actualCost: 5 }, 'actualCost must be a function'],
  [{ limit: 1, window: 1, actualCost: () => 1, count: 'failures' }, 'costs nothing'],
  [{ limit: 1, window: { calendar: 'year' } }, "window.calendar must be one of 'day'"],
  [{ limit: 1, window: { calendar: 'day', timeZone: 'Mars/Base' } }, "but is 'Mars/Base'"],
  [{ limit: 1, window: { calendar: 'day', timezone: 'UTC' } }, 'timezone is not an option'],
  [{ limit: 1, window: { calendar: 'day', weekStart: 'sunday' } }, "needs calendar 'week'"],
  [{ limit: 1, window: { calendar: 'day' }, algorithm: 'token-bucket' }, "only be 'fixed-window'"],
  [{ limit: 1, window: 1, ttl: 5 }, 'ttl is not an option'],
])('refuses the options %j', (options, cause) => {
  expect(() => limiterRig({ rule: options })).toThrow(cause);
});

it('refuses calls that are waiting their turn at shutdown', async () => {
  const { limits, limiter, clock } = limiterRig({
    paced: { algorithm: 'leaky-bucket', limit: 2, window: '1h' },
  });
  limiter.consume('paced', 'ann');
  const waiting = limiter.consume('paced', 'ann');
  await limits.close();
  await expect(waiting).rejects.toMatchObject({ code: 'shutting_down' });
  expect(clock.pendingTimers).toBe(0);
});

it('reads options as people type them', () => {
  const { limits } = limiterRig({
    typed: {
      limit: ' 5',
      window: '1 minute',
      algorithm: 'Token_Bucket',
      key: { header: 'X-Key ' },
      block: undefined,
    },
    plain: { limit: 5, window: 1 },
    tiered: { limit: () => 5, window: 1 },
  });
  expect([...limits.byName.values()].map(({ settings }) => settings)).toMatchObject([
    {
      limit: 5,
      windowMs: 60_000,
      algorithm: 'token-bucket',
      key: { header: 'x-key' },
      early: false,
    },
    { algorithm: 'sliding-window', onStoreError: 'local', early: true },
    { early: false },
  ]);
});
