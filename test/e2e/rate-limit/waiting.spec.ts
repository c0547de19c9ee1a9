import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import { ALGORITHMS } from '../../../libs/resilience/src/policies/rate-limit/algorithms/algorithms.js';
import { connect, fleetRig } from '../../support/limiter-rig.js';
import { QuotaModel } from '../../support/quota-model.js';
import { RedisServer } from '../../support/redis-server.js';

let server: RedisServer;
beforeAll(async () => void (server = await RedisServer.start()));
afterAll(() => server.stop());

const ANN = [['rule', 'ann']] as [string, string][];
const ONE_A_SECOND = { rule: { limit: 1, window: '1s', wait: '10s' } };
const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const ranAt = (calls) => calls.map((call) => call.ranAt);

describe.each(['memory', 'redis'])('waiting in %s', (store) => {
  const redisOf = async () => (store === 'redis' ? (await connect(server.url)).redis : undefined);
  const rig = async (policies) => fleetRig(policies, await redisOf());

  it.each([
    ['sliding-window', [0, 0, 1000, 1000, 2000, 2000]],
    ['sliding-log', [0, 0, 1000, 1000, 2000, 2000]],
    ['fixed-window', [0, 0, 1000, 1000, 2000, 2000]],
    ['token-bucket', [0, 0, 500, 1000, 1500, 2000]],
    ['leaky-bucket', [0, 500, 1000, 1500, 2000]],
  ])('%s serves in order, and refuses at once who cannot make it', async (algorithm, expected) => {
    const { start, advance, stats } = await rig({
      rule: { algorithm, limit: 2, window: '1s', wait: '2s' },
    });
    const calls = times(expected.length + 1, () => start(ANN));
    await advance(100);
    expect(stats()[0].waiting).toBe(expected.filter(Boolean).length);
    await advance(2000);
    expect(calls.pop()).toMatchObject({ refusedAt: 0 });
    expect(ranAt(calls)).toEqual(expected);
    expect(stats()[0]).toMatchObject({
      allowed: expected.length,
      refused: 1,
      waiting: 0,
      waitedMs: expected.reduce((a, b) => a + b),
      storeErrors: 0,
    });
  });

  it.each(Object.keys(ALGORITHMS))(
    '%s spends nothing for a waiter that leaves',
    async (algorithm) => {
      const { start, advance } = await rig({ rule: { ...ONE_A_SECOND.rule, algorithm } });
      const calls = times(6, () => start(ANN));
      await advance(100);
      calls[1].cancel();
      calls[3].cancel();
      await advance(3000);
      expect(ranAt(calls)).toEqual([0, undefined, 1000, undefined, 2000, 3000]);
      expect(calls[1].error.message).toBe('left');
    },
  );

  it('gives back the permit of a caller who left while it was asked for', async () => {
    const { start, advance, limiter } = await rig({ rule: { limit: 5, window: '1m', wait: '1s' } });
    const call = start(ANN);
    call.cancel();
    await advance(0);
    expect((await limiter.peek('rule', 'ann')).used).toBe(call.error ? 0 : 1);
  });

  it('lets no cheap call pass a dear one', async () => {
    const { start, advance } = await rig({ rule: { limit: 10, window: '1s', wait: '5s' } });
    const calls = [6, 8, 1, 1, 1].map((cost) => start([['rule', 'ann', cost]]));
    await advance(2000);
    expect(ranAt(calls)).toEqual([0, 1000, 1000, 1000, 2000]);
  });

  it('serves by priority, and in order within one', async () => {
    const { start, advance } = await rig(ONE_A_SECOND);
    const calls = [];
    for (const priority of ['low', 'low', 'normal', 'critical', 'high', 'normal']) {
      calls.push(start(ANN, { priority }));
      await advance(10);
    }
    await advance(5000);
    expect(ranAt(calls)).toEqual([0, 5000, 3000, 1000, 2000, 4000]);
  });

  it('refuses a waiter who has been overtaken for too long, before its wait is over', async () => {
    const { start, advance } = await rig({ rule: { limit: 1, window: '1s', wait: '3s' } });
    const [, overtaken] = times(2, () => start(ANN));
    await advance(10);
    times(9, () => start(ANN, { origin: 'job', priority: 'high' }));
    await advance(3000);
    expect(overtaken.refusedAt).toBeLessThanOrEqual(3000);
  });

  it("pauses only the tenant that was told to stay away, though its jobs wait in everybody's line", async () => {
    const { start, advance, limits, charge } = await rig({
      own: { limit: 100, window: '1s', wait: '5s' },
      total: { limit: 2, window: '1s', wait: '5s' },
    });
    const usesOf = (tenant): [string, string][] => [
      ['own', tenant],
      ['total', '*'],
    ];
    const jobs = times(8, () => start(usesOf('ann'), { origin: 'job' }));
    await advance(10);
    limits.pause([charge('own', 'ann'), charge('total', '*')], 3_600_000);
    await advance(10);
    const other = start(usesOf('bob'));
    await advance(3000);
    expect(other.ranAt).toBe(1000);
    expect(jobs.filter((job) => 'ranAt' in job)).toHaveLength(2);
  });

  it("lets one call a minute through a provider's long pause, and none through a block", async () => {
    const { start, advance, limits, limiter, charge } = await rig({
      rule: { limit: 100, window: '1s', wait: '10s' },
    });
    limits.pause([charge('rule', 'ann')], 86_400_000);
    await limiter.block('rule', 'bob', '1d');
    const jobs = times(3, () => start(ANN, { origin: 'job' }));
    const blocked = start([['rule', 'bob']], { origin: 'job' });
    await advance(130_000, 1000);
    expect(ranAt([...jobs, blocked])).toEqual([60_000, 120_000, undefined, undefined]);
  });

  it('refuses at once a cost that can never fit', async () => {
    const { start, advance } = await rig(ONE_A_SECOND);
    const calls = [start([['rule', 'ann', 2]], { origin: 'job' }), start(ANN)];
    await advance(0);
    expect(calls).toMatchObject([{ refusedAt: 0 }, { ranAt: 0 }]);
  });

  it('bounds the waiters of each key', async () => {
    const { start, advance } = await rig({ rule: { ...ONE_A_SECOND.rule, maxWaiters: 2 } });
    start(ANN);
    await advance(0);
    const calls = [...times(3, () => start(ANN)), ...times(2, () => start([['rule', 'bob']]))];
    await advance(2000);
    expect(ranAt(calls)).toEqual([1000, 2000, undefined, 0, 1000]);
    expect(calls[2]).toMatchObject({ refusedAt: 0, retryAfterMs: 3000 });
  });

  it('makes a call that nobody could retry wait under any rule', async () => {
    const { start, advance } = await rig({ rule: { limit: 3, window: '1s', block: '1h' } });
    const events = times(20, () => start(ANN, { origin: 'event' }));
    await advance(6000, 100);
    expect(ranAt(events)).toEqual(times(20, (index) => Math.floor(index / 3) * 1000));
  });

  it('starts a block only for a call that it refuses', async () => {
    const { start, advance, limiter } = await rig({
      rule: { limit: 1, window: '1s', wait: '1s', block: '1m' },
    });
    const calls = times(2, () => start(ANN));
    await advance(1000);
    expect(ranAt(calls)).toEqual([0, 1000]);
    times(2, () => start(ANN));
    await advance(0);
    expect((await limiter.peek('rule', 'ann')).retryAfterMs).toBe(60_000);
  });

  it.each([10, 2])("lets no tenant's backlog delay another under a total of %d", async (total) => {
    const { start, advance } = await rig({
      total: { limit: total, window: '1s', wait: '1m' },
      own: { limit: 1, window: '1s', wait: '1m' },
    });
    const call = (tenant) =>
      start([
        ['total', '*'],
        ['own', tenant],
      ]);
    const earlier = ['x', 'y'].map(call);
    await advance(0);
    const busy = times(30, () => call('ann'));
    await advance(0);
    const other = call('bob');
    await advance(3000);
    const first = total === 2 ? 1000 : 0;
    expect(ranAt([...earlier, other])).toEqual([0, 0, first]);
    expect(ranAt(busy.slice(0, 3))).toEqual([first, first + 1000, first + 2000]);
  });

  it('takes the permits of two limits together, when the call goes', async () => {
    const { start, advance, limiter } = await rig({
      calls: { limit: 3, window: '1s', wait: '2s' },
      tokens: { limit: 100, window: '1s', wait: '2s' },
    });
    const calls = times(7, () =>
      start([
        ['calls', 'all'],
        ['tokens', 'all', 50],
      ]),
    );
    await advance(10);
    expect((await limiter.peek('calls', 'all')).used).toBe(2);
    await advance(2000);
    expect(calls.pop().refusedAt).toBe(0);
    expect(ranAt(calls)).toEqual([0, 0, 1000, 1000, 2000, 2000]);
  });

  it('is refused at once by a rule that does not wait', async () => {
    const { start, advance } = await rig({ ...ONE_A_SECOND, hard: { limit: 1, window: '1h' } });
    const calls = times(2, () => start([...ANN, ['hard', 'ann']]));
    await advance(0);
    calls.push(start(ANN));
    await advance(1000);
    expect(calls).toMatchObject([{ ranAt: 0 }, { refusedAt: 0 }, { ranAt: 1000 }]);
  });

  it('keeps counts and waiters when its limit is raised', async () => {
    const { start, advance, update } = await rig({
      rule: { algorithm: 'sliding-log', limit: 1, window: '1m', wait: '1h' },
    });
    const calls = times(5, () => start(ANN));
    await advance(100);
    update('rule', { limit: 3 });
    await advance(0);
    await advance(60_000, 100);
    expect(ranAt(calls)).toEqual([0, 100, 100, 60_000, 60_100]);
  });

  it('lets its waiters go when it becomes a shadow', async () => {
    const { start, advance, update } = await rig(ONE_A_SECOND);
    const calls = times(3, () => start(ANN));
    await advance(100);
    update('rule', { shadow: true });
    await advance(0);
    expect(ranAt(calls)).toEqual([0, 100, 100]);
  });

  it('keeps first a call that had its turn when a pause began', async () => {
    const { start, advance, limits, charge } = await rig({
      rule: { algorithm: 'leaky-bucket', limit: 100, window: '1s', wait: '1m' },
    });
    const calls = times(5, () => start(ANN));
    await advance(0);
    limits.pause([charge('rule', 'ann')], 500);
    await advance(600);
    expect(ranAt(calls)).toEqual([0, 500, 510, 520, 530]);
  });

  it('moves up when permits are given back', async () => {
    const { start, advance, limiter } = await rig({ rule: { limit: 9, window: '1h', wait: '2h' } });
    const reservation = await limiter.reserve('rule', 'ann', 9);
    const call = start(ANN);
    await advance(100);
    await reservation.settle(2);
    await advance(0);
    expect(call.ranAt).toBe(100);
  });

  it('refuses its waiters at shutdown, and leaves nothing behind', async () => {
    const { start, advance, limits, clock, prefix } = await rig(ONE_A_SECOND);
    const calls = times(3, () => start(ANN));
    await advance(0);
    await limits.close();
    (limits as any).store.presence?.close();
    await advance(0);
    expect(calls.map(({ error }) => error?.code)).toEqual([
      undefined,
      'shutting_down',
      'shutting_down',
    ]);
    expect(clock.pendingTimers).toBe(0);
    expect(await server.client.keys(`${prefix}*:line1`)).toEqual([]);
  });

  it('keeps nothing for keys that were waited for', async () => {
    const { start, advance, limits, clock, prefix } = await rig(ONE_A_SECOND);
    const calls = times(600, (index) => start([['rule', `tenant${index % 300}`]]));
    await advance(3000, 500);
    expect(calls.every((call) => call.ranAt <= 1000)).toBe(true);
    const { room, byName } = limits as any;
    const quotas = byName.get('rule').quotas;
    const { table, lines } = quotas.local ?? quotas;
    const sizes = [room.lines, room.enders, table, lines.byKey, lines.byTicket].map(
      ({ size }) => size,
    );
    expect([...sizes, clock.pendingTimers]).toEqual([0, 0, 0, 0, 0, 0]);
    expect(await server.client.keys(`${prefix}*:line1`)).toEqual([]);
  });

  it.each(Object.keys(ALGORITHMS))(
    '%s starts each call when one queue before the reference model would',
    async (algorithm) => {
      const redis = await redisOf();
      const size = redis ? 3 : 1;
      const arrival = fc.record({
        gapMs: fc.constantFrom(0, 0, 20, 60, 300),
        on: fc.nat(size - 1),
      });
      const setting = fc.record({
        limit: fc.constantFrom(2, 3, 6),
        cost: fc.constantFrom(1, 2),
        wait: fc.constantFrom(100, 700, 2000),
      });
      const arrivals = fc.array(arrival, { maxLength: 25, size: 'max' });
      const property = fc.asyncProperty(setting, arrivals, async ({ cost, ...own }, arrivals) => {
        const rule = { ...own, algorithm, window: 600 };
        const { start, advance, clock, stats } = fleetRig({ rule }, redis, { size });
        const model = new QuotaModel(rule);
        const [calls, expected] = [[], []];
        let lastAt = 0;
        for (const { gapMs, on } of arrivals) {
          await advance(gapMs);
          calls.push(start([['rule', 'ann', cost]], { on }));
          const from = Math.max(lastAt, clock.now());
          const wanted = algorithm === 'leaky-bucket' ? rule.limit : cost;
          const at = from + model.ask(from, rule.limit, wanted);
          const makesIt = at - clock.now() <= rule.wait;
          expected.push(makesIt ? { ranAt: at } : { refusedAt: clock.now() });
          if (makesIt) model.usage.take((lastAt = at), rule.limit, cost);
        }
        await advance(lastAt - clock.now());
        expect(calls).toMatchObject(expected);
        expect(stats()[0].storeErrors).toBe(0);
      });
      await fc.assert(property, { seed: 11, numRuns: Number(process.env.MODEL_RUNS ?? 20) });
    },
    120_000,
  );
});

describe('a line across instances', () => {
  const fleet = async (policies) =>
    fleetRig(policies, (await connect(server.url)).redis, { size: 2 });

  it("is held up for two seconds at most by a dead instance's 1,400 waiters", async () => {
    const { start, advance, instances } = await fleet({
      rule: { limit: 50, window: '1s', wait: '1m' },
    });
    times(1450, () => start(ANN, { on: 1 }));
    await advance(0);
    const { store } = instances[1].limits as any;
    store.take = () => new Promise(() => {});
    store.presence.close();
    const calls = times(50, () => start(ANN));
    await advance(2500, 50);
    // Redis's announcements come in real time, and may shift the beat that finds the instance gone.
    expect(ranAt(calls).filter((at) => at <= 2000)).toHaveLength(50);
  });

  it('costs Redis the same with 3,000 waiters as with 100', async () => {
    const commandsWith = async (waiters: number) => {
      const { start, advance } = await fleet({ rule: { limit: 2, window: '1s', wait: '1h' } });
      const calls = times(waiters, (index) => start(ANN, { on: index % 2 }));
      await advance(0);
      await server.client.config('RESETSTAT');
      await advance(12_000, 250);
      expect(calls.filter((call) => 'ranAt' in call)).toHaveLength(26);
      return Number(/total_commands_processed:(\d+)/.exec(await server.client.info('stats'))[1]);
    };
    const [few, many] = [await commandsWith(100), await commandsWith(3000)];
    expect(many / few).toBeLessThan(1.2);
  });

  it("serves a critical call before another instance's jobs", async () => {
    const { start, advance } = await fleet({ rule: { limit: 5, window: '1s', wait: '1s' } });
    times(200, () => start(ANN, { on: 1, origin: 'job', priority: 'low' }));
    const calls = [];
    for (let index = 0; index < 20; index++) {
      await advance(300, 100);
      calls.push(start(ANN, { priority: 'critical' }));
    }
    await advance(1000, 100);
    expect(calls.filter((call) => 'ranAt' in call)).toHaveLength(20);
  });

  it("closes the gaps that another instance's leavers make", async () => {
    const { start, advance } = await fleet({
      rule: { algorithm: 'leaky-bucket', limit: 20, window: '1s', wait: '1m' },
    });
    const calls = [[], []];
    for (let index = 0; index < 120; index++) {
      calls[index % 2].push(start(ANN, { on: index % 2 }));
      await advance(0);
    }
    for (const call of calls[1]) call.cancel();
    await advance(3100);
    expect(calls[0].at(-1).ranAt).toBeLessThanOrEqual(3100);
  });

  it.each(['sliding-window', 'leaky-bucket'])(
    '%s sits out a pause, and keeps its order',
    async (algorithm) => {
      const { start, advance, instances } = await fleet({
        rule: { algorithm, limit: 1, window: '1s', wait: '1m' },
      });
      const calls = [];
      for (let index = 0; index < 6; index++) {
        calls.push(start(ANN, { on: index % 2 }));
        await advance(0);
      }
      instances[0].limits.pause([instances[0].charge('rule', 'ann')], 25_000);
      await advance(24_000, 100);
      calls.push(start(ANN, { on: 1 }));
      await advance(6000);
      expect(ranAt(calls)).toEqual([0, 25_000, 26_000, 27_000, 28_000, 29_000, 30_000]);
    },
  );
});
