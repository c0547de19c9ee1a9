import { afterAll, afterEach, beforeAll, describe, expect, it } from '@jest/globals';
import { Cluster } from 'ioredis';
import { Cluster as Cluster5, Redis as Redis5 } from 'ioredis5';
import { connect, limiterRig } from '../../support/limiter-rig.js';
import { RedisCluster } from '../../support/redis-cluster.js';
import { RedisSentinel } from '../../support/redis-sentinel.js';
import { eventually, sleep } from '../../support/wait.js';

const TIMEOUT_MS = 500;
const POLICIES = {
  own: { limit: 5, window: '1h' },
  daily: { limit: 8, window: '1d' },
  budget: { limit: 100, window: '1d' },
  paced: { limit: 4, window: 300, wait: '1m' },
  total: { limit: 6, window: 300, wait: '1m' },
  plan: { limit: 100, window: { calendar: 'month', timeZone: 'Asia/Tokyo' } },
  load: { limit: 1e9, window: '1h' },
};

async function instance(target) {
  const { redis } = await connect(target, TIMEOUT_MS);
  await eventually(() => expect(redis.available).toBe(true));
  return { ...limiterRig(POLICIES, { redis }), redis };
}

const storeErrors = (app) => app.stats().reduce((sum, stats) => sum + stats.storeErrors, 0);
const KEYS = Array.from({ length: 12 }, (_, index) => `client${index}`);

/** Fails a master under load, then checks that the fleet shares exact counts again. */
async function expectFailover(fleet, master, fail, name) {
  for (const key of KEYS) await fleet[0].admitted('own', name + key, 3);
  await eventually(async () => {
    const [, replicated, written] = /offset=(\d+)[^]*master_repl_offset:(\d+)/.exec(
      await master.client.info('replication'),
    );
    expect(replicated).toBe(written);
  });
  let running = true;
  let slowestMs = 0;
  const load = fleet.map(async ({ limiter }) => {
    for (let round = 0; running && round < 5000; round++) {
      const startedAt = performance.now();
      await Promise.all(KEYS.map((key) => limiter.consume('load', key)));
      slowestMs = Math.max(slowestMs, performance.now() - startedAt);
      await sleep(10);
    }
  });
  try {
    await fail();
    for (const app of fleet) await eventually(() => expect(storeErrors(app)).toBeGreaterThan(0));
    await eventually(async () => {
      const before = fleet.map(storeErrors);
      await sleep(TIMEOUT_MS + 200);
      expect(fleet.map(storeErrors)).toEqual(before);
    }, 30_000);
  } finally {
    running = false;
    await Promise.all(load);
  }
  expect(slowestMs).toBeLessThan(3 * TIMEOUT_MS);
  for (const key of KEYS) {
    const passed = await Promise.all(fleet.map((app) => app.admitted('own', name + key, 5)));
    expect(passed[0] + passed[1]).toBe(2);
  }
  for (const { redis } of fleet) await eventually(() => expect(redis.available).toBe(true));
}

async function expectPacingAndMetering(fleet, name) {
  const call = async (app, tenant) => {
    const charges = [app.charge('paced', name + tenant), app.charge('total', name)];
    expect(await app.limits.admit(charges)).toBeUndefined();
    return charges[1].chargedAt;
  };
  const calls = Array.from({ length: 18 }, (_, index) => call(fleet[index % 2], index % 3));
  const takenAt = (await Promise.all(calls)).sort((a, b) => a - b);
  for (let index = 6; index < takenAt.length; index++) {
    expect(takenAt[index] - takenAt[index - 6]).toBeGreaterThanOrEqual(300);
  }
  await (await fleet[0].limiter.reserve('plan', name, 10)).settle(130);
  expect(await fleet[1].limiter.consume('plan', name)).toMatchObject({ allowed: false, used: 130 });
  expect(fleet.map(storeErrors)).toEqual([0, 0]);
}

describe('Sentinel', () => {
  let group: RedisSentinel;
  afterEach(() => group.stop());

  it.each(['kill', 'freeze'])(
    'follows a failover under load, on ioredis 5 and 6 (%s)',
    async (fault) => {
      group = await RedisSentinel.start();
      const own = new Redis5({ ...group.options, lazyConnect: true });
      const fleet = [await instance(group.options), await instance(own)];
      await expectPacingAndMetering(fleet, fault);
      await expectFailover(fleet, group.master, () => group.master[fault](), fault);
    },
    60_000,
  );
});

describe('Cluster', () => {
  let cluster: RedisCluster;
  const client = (Class = Cluster, options = {}) =>
    new Class(cluster.nodes, { lazyConnect: true, ...options });
  const keysOfEachMaster = (pattern) =>
    Promise.all(cluster.masters.map((node) => node.client.keys(pattern)));
  beforeAll(async () => void (cluster = await RedisCluster.start()), 60_000);
  afterAll(() => cluster.stop());

  it.each([
    [6, Cluster],
    [5, Cluster5],
  ])('stacks rules across slots on ioredis %d', async (major, Class) => {
    const app = await instance(client(Class, { redisOptions: { keyPrefix: `v${major}:` } }));
    const call = (key) =>
      app.limits.decide([
        app.charge('own', key),
        app.charge('daily', key),
        app.charge('budget', 'all'),
      ]);
    const refusals = await Promise.all(
      KEYS.flatMap((key) => Array.from({ length: 7 }, () => call(`{same}${key}`))),
    );
    expect(refusals.filter((refusal) => !refusal)).toHaveLength(60);
    expect((await app.limiter.peek('budget', 'all')).remaining).toBe(40);
    expect((await app.limiter.peek('daily', '{same}client0')).remaining).toBe(3);
    expect(storeErrors(app)).toBe(0);
    for (const keys of await keysOfEachMaster(`v${major}:test:*`)) expect(keys).not.toEqual([]);
  });

  it('holds a limit when it is given as one URL', async () => {
    const { url } = cluster.masters[1];
    const fleet = [await instance(url), await instance(url), await instance(url)];
    const passed = await Promise.all(
      ['url-ann', 'url-bob'].map(async (key) => {
        const each = await Promise.all(fleet.map((app) => app.admitted('own', key, 10)));
        return each[0] + each[1] + each[2];
      }),
    );
    expect(passed).toEqual([5, 5]);
    expect(fleet.map(storeErrors)).toEqual([0, 0, 0]);
  });

  it('paces and meters across slots', async () => {
    const fleet = [await instance(client()), await instance(cluster.masters[0].url)];
    await expectPacingAndMetering(fleet, 'slots');
  });

  it('follows a failover under load, while the other nodes keep serving', async () => {
    const fleet = [await instance(client()), await instance(client(Cluster5))];
    const [master] = cluster.masters;
    const fail = async () => {
      master.freeze();
      await eventually(() => expect(fleet[0].redis.available).toBe(false));
      const charges = KEYS.map((key) => fleet[0].charge('load', key));
      await Promise.all(charges.map((charge) => fleet[0].limits.decide([charge])));
      expect(charges.map(({ storeFailed }) => storeFailed)).toContain(false);
    };
    await expectFailover(fleet, master, fail, 'frozen');
    master.thaw();
    await eventually(
      async () => expect(await master.client.info()).toMatch(/master_link_status:up/),
      20_000,
    );
    await sleep(1500);
    await expectFailover(fleet, cluster.replica, () => cluster.replica.kill(), 'killed');
  }, 120_000);
});
