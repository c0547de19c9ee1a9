import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { connect, fleetRig } from '../../support/limiter-rig.js';
import { RedisServer } from '../../support/redis-server.js';

let server: RedisServer;
beforeAll(async () => void (server = await RedisServer.start()));
afterAll(() => server.stop());

const HOUR = 3_600_000;
const DAILY = { limit: 10, window: { calendar: 'day', timeZone: 'Europe/Paris' } };

describe.each(['memory', 'redis'])('a calendar window in %s', (store) => {
  const rig = async (rule, date) => {
    const redis = store === 'redis' ? (await connect(server.url)).redis : undefined;
    return fleetRig({ rule }, redis, { date: new Date(date) });
  };

  it('resets at midnight, through a change of daylight saving', async () => {
    const { limiter, clock, charge, stats } = await rig(DAILY, '2026-03-28T21:00Z');
    expect(await limiter.consume('rule', 'ann', 10)).toMatchObject({ resetMs: 2 * HOUR });
    clock.advanceSync(2 * HOUR - 1);
    expect(await limiter.consume('rule', 'ann')).toMatchObject({ allowed: false, retryAfterMs: 1 });
    clock.advanceSync(1);
    expect(await limiter.consume('rule', 'ann')).toMatchObject({ used: 1, resetMs: 23 * HOUR });
    expect(charge('rule', 'ann').windowMs).toBe(23 * HOUR);
    expect(stats()[0]).toMatchObject({ window: 'day', storeErrors: 0 });
  });

  it("gives none of yesterday's estimate back to today, and charges today for more", async () => {
    const { limiter, clock } = await rig(DAILY, '2026-06-01T21:59Z');
    const [less, more] = [
      await limiter.reserve('rule', 'ann', 5),
      await limiter.reserve('rule', 'ann', 5),
    ];
    clock.advanceSync('2m');
    await limiter.consume('rule', 'ann', 4);
    expect((await less.settle(1)).used).toBe(4);
    expect((await more.settle(7)).used).toBe(6);
  });

  it('lets a call wait for midnight', async () => {
    const { start, advance } = await rig({ ...DAILY, wait: '5s' }, '2026-06-01T21:59:58Z');
    const calls = [10, 10, 1].map((cost) => start([['rule', 'ann', cost]]));
    await advance(2000, 100);
    expect(calls).toMatchObject([{ ranAt: 0 }, { ranAt: 2000 }, { refusedAt: 0 }]);
  });
});
