import { afterEach, beforeEach, describe, expect, it } from '@jest/globals';
import { connect, limiterRig } from '../../support/limiter-rig.js';
import { RedisServer } from '../../support/redis-server.js';
import { TcpProxy } from '../../support/tcp-proxy.js';
import { eventually, sleep } from '../../support/wait.js';

const TIMEOUT_MS = 400;
const POLICIES = Object.fromEntries(
  ['local', 'allow', 'deny'].map((mode) => [mode, { limit: 5, window: '1h', onStoreError: mode }]),
);

let server: RedisServer;
let proxy: TcpProxy;
beforeEach(async () => {
  server = await RedisServer.start();
  proxy = await TcpProxy.start(server.port);
});
afterEach(async () => {
  await proxy.stop();
  await server.stop();
});

async function instance(url = server.url, policies = POLICIES) {
  const { redis, changes } = await connect(url, TIMEOUT_MS);
  const rig = limiterRig(policies, { redis });
  const becomes = (up) => eventually(() => expect(redis.available).toBe(up));
  const left = async (policy) => (await rig.limiter.peek(policy, 'ann')).remaining;
  return { ...rig, redis, changes, becomes, left };
}

const setMaxMemory = (bytes) => server.client.config('SET', 'maxmemory', bytes);

const OUTAGES = {
  killed: [() => server.kill(), () => server.launch()],
  frozen: [() => server.freeze(), () => server.thaw()],
  'out of memory': [() => setMaxMemory(1), () => setMaxMemory(0)],
  'made a replica': [
    () => server.client.replicaof('127.0.0.1', server.port),
    () => server.client.replicaof('NO', 'ONE'),
  ],
};

async function expectEachMode({ admitted, limiter }) {
  expect(await admitted('local', 'ann', 50)).toBe(5);
  expect(await admitted('allow', 'ann', 50)).toBe(50);
  await expect(limiter.consume('deny', 'ann')).rejects.toMatchObject({ code: 'store_unavailable' });
}

describe.each(Object.keys(OUTAGES))('with Redis %s', (name) => {
  const [begin, end] = OUTAGES[name];

  it('follows onStoreError, waits only once, charges nothing late and recovers', async () => {
    const app = await instance();
    await app.limiter.consume('local', 'warm-up');
    await begin();
    const startedAt = performance.now();
    await expectEachMode(app);
    for (let call = 0; call < 20; call++) await app.limiter.consume('allow', 'ann');
    expect(performance.now() - startedAt).toBeLessThan(4 * TIMEOUT_MS);
    expect(app.stats().map(({ storeErrors }) => storeErrors)).toEqual([50, 70, 1]);
    await sleep(500);
    await end();
    await app.becomes(true);
    expect(await Promise.all(Object.keys(POLICIES).map(app.left))).toEqual([5, 5, 5]);
    expect(await app.admitted('deny', 'ann', 9)).toBe(5);
    expect(app.changes.map(({ state }) => state)).toEqual(['down', 'up']);
  });
});

it.each(['killed', 'frozen'])('boots and closes with Redis %s', async (name) => {
  const [begin, end] = OUTAGES[name];
  await begin();
  const [app, closing] = await Promise.all([instance(), instance()]);
  await closing.limits.close();
  await closing.redis.close();
  await expectEachMode(app);
  await end();
  await app.becomes(true);
  expect(await app.admitted('deny', 'ann', 9)).toBe(5);
  expect(closing.redis.available).toBe(false);
});

it('keeps known blocks and refusals through an outage', async () => {
  const app = await instance();
  await app.limiter.block('local', 'bob', '1h');
  await app.admitted('local', 'ann', 6);
  await server.kill();
  await sleep(600);
  for (const key of ['ann', 'bob']) {
    expect((await app.limiter.consume('local', key)).retryAfterMs).toBeGreaterThan(3_000_000);
    expect((await app.limiter.peek('local', key)).allowed).toBe(false);
  }
  await app.limiter.reset('local', 'bob');
  expect(await app.admitted('local', 'bob', 9)).toBe(5);
  await expect(app.limiter.reset('deny', 'bob')).rejects.toMatchObject({
    code: 'store_unavailable',
  });
});

it('refunds an outage charge locally, never from Redis', async () => {
  const app = await instance();
  await app.admitted('local', 'ann', 2);
  await setMaxMemory(1);
  const charge = app.charge('local', 'ann');
  await app.limits.decide([charge]);
  await setMaxMemory(0);
  await app.becomes(true);
  app.limits.release(charge);
  expect(await app.left('local')).toBe(3);
});

it.each(['cut-once', 'drop'])('charges once when the reply is lost (%s)', async (fault) => {
  const app = await instance(proxy.url);
  await app.limiter.consume('local', 'ann');
  proxy.replies = fault;
  expect((await app.limiter.consume('local', 'ann')).allowed).toBe(true);
  expect(app.stats()[0].storeErrors).toBe(1);
  proxy.cut();
  proxy.replies = 'pass';
  await app.becomes(true);
  expect(await app.left('local')).toBe(3);
});

it('keeps its waiters through an outage, and paces them from memory', async () => {
  const app = await instance(server.url, { paced: { limit: 2, window: 400, wait: '1m' } } as never);
  // Its stand-in follows the manual clock, which must keep up with the waiters' real one.
  const ticker = setInterval(() => app.clock.advanceSync(20), 20);
  const order = [];
  const calls = [0, 1, 2, 3, 4, 5].map(async (call) => {
    const { allowed } = await app.limiter.consume('paced', 'ann');
    order.push(allowed && call);
  });
  await calls[1];
  await server.kill();
  await Promise.all(calls).finally(() => clearInterval(ticker));
  expect(order).toEqual([0, 1, 2, 3, 4, 5]);
  expect(app.stats()[0].waiting).toBe(0);
});

it('charges an actual cost locally if Redis fails after the estimate', async () => {
  const app = await instance();
  const reservation = await app.limiter.reserve('local', 'ann', 1);
  await server.kill();
  await app.becomes(false);
  await reservation.settle(9);
  expect(await app.limiter.consume('local', 'ann')).toMatchObject({ allowed: false, used: 9 });
});

it('notices a dead connection with no traffic, and replaces it', async () => {
  const app = await instance(proxy.url);
  proxy.silence();
  await app.becomes(false);
  await app.becomes(true);
  expect(await app.admitted('deny', 'ann', 9)).toBe(5);
});

it.each(['before', 'after'])('does not take a stall %s the send for an outage', async (when) => {
  const app = await instance();
  const answer = app.limiter.consume('deny', 'ann');
  if (when === 'after') await new Promise(setImmediate);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1000);
  expect((await answer).remaining).toBe(4);
  expect((await app.limiter.consume('deny', 'ann')).remaining).toBe(3);
  expect(app.changes).toEqual([]);
});
