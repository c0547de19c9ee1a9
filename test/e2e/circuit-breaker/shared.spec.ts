import { afterEach, beforeEach, expect, it } from '@jest/globals';
import { Injectable, NotFoundException } from '@nestjs/common';
import { Cluster } from 'ioredis';
import {
  Backpressure,
  CircuitRegistry,
  ResilienceEvents,
  type CircuitHandle,
  type RedisTarget,
} from 'nestjs-breakwater';
import { bootApp } from '../../support/app.js';
import { boom, fine, outcomeOf } from '../../support/breaker-rig.js';
import { RedisCluster } from '../../support/redis-cluster.js';
import { RedisServer } from '../../support/redis-server.js';
import { eventually, sleep } from '../../support/wait.js';

const HASH = 'shop:cb:v1:dep';

let redis: RedisServer;
beforeEach(async () => void (redis = await RedisServer.start()));
afterEach(() => redis.stop());

async function instance(options: object = {}, target: RedisTarget = redis.url) {
  const dep = { shared: true, consecutiveFailures: 1, ...options };
  const app = await bootApp({ resilience: { redis: target, prefix: 'shop', circuits: { dep } } });
  const circuit = (key?: string) => app.get(CircuitRegistry).get('dep', key);
  const changes = [];
  app
    .get(ResilienceEvents)
    .ofType('circuit')
    .subscribe((change) => changes.push(change));
  return {
    app,
    circuit,
    changes,
    call: (work, key?: string) => outcomeOf(circuit(key).execute(work)),
  };
}

const becomes = (circuit: CircuitHandle, state: string) =>
  eventually(() => expect(circuit.state).toBe(state));
const stored = () => eventually(async () => expect(await redis.client.exists(HASH)).toBe(1));

it('starts open while the fleet is open, for the time that is left', async () => {
  const first = await instance({ resetTimeout: '1h' });
  await first.call(boom);
  await stored();
  const second = await instance({ resetTimeout: '1s' });
  const refusal: any = await second
    .circuit()
    .execute(fine)
    .catch((error) => error);
  expect(refusal.retryAfterSeconds).toBeGreaterThan(3000);
  expect(await redis.client.pttl(HASH)).toBeGreaterThan(3_600_000);
});

it('asks nothing of Redis on a call, closed or open', async () => {
  const { call, circuit } = await instance();
  await sleep(100);
  await redis.client.config('RESETSTAT');
  for (let i = 0; i < 500; i++) await call(fine);
  circuit().forceOpen();
  for (let i = 0; i < 500; i++) await call(fine);
  await stored();
  const reads = /cmdstat_hget:calls=(\d+)/.exec(await redis.client.info('commandstats'))[1];
  expect(Number(reads)).toBeLessThanOrEqual(3);
});

it('reopens everywhere on a failed probe, and tries again after an ignored one', async () => {
  const [a, b] = [await instance({ resetTimeout: 200 }), await instance({ resetTimeout: 200 })];
  await a.call(boom);
  await becomes(b.circuit(), 'half-open');
  await becomes(a.circuit(), 'half-open');
  expect(await b.call(() => Promise.reject(new NotFoundException()))).toBe('Not Found');
  expect(await b.call(boom)).toBe('boom');
  await eventually(() => expect(a.changes.at(-1)).toMatchObject({ to: 'open', reason: 'fleet' }));
  await eventually(async () => expect(await a.call(fine)).toBe('fine'));
  await becomes(b.circuit(), 'closed');
});

it('pauses everywhere for as long as the dependency asks, and then closes with no probe', async () => {
  const [a, b] = [await instance(), await instance()];
  await a.call(() =>
    Promise.reject({ response: { status: 429, headers: { 'retry-after': '2' } } }),
  );
  await eventually(() =>
    expect(b.circuit().stats()).toMatchObject({ state: 'open', paused: true }),
  );
  expect(JSON.parse(await redis.client.hget(HASH, '*'))).toMatchObject({
    state: 'open',
    paused: true,
  });
  await becomes(b.circuit(), 'closed');
  expect(b.changes.map(({ to }) => to)).toEqual(['open', 'closed']);
  await eventually(async () => expect((await instance()).circuit().state).toBe('closed'));
  await b.call(boom);
  await eventually(() =>
    expect(a.circuit().stats()).toMatchObject({ state: 'open', paused: false }),
  );
});

it('boots 200 circuits beside 20 durable queues with a few scripts for each', async () => {
  const circuits = Object.fromEntries(
    Array.from({ length: 200 }, (_, index) => [`dep${index}`, { shared: true }]),
  );
  const providers = Array.from({ length: 20 }, (_, index) => {
    @Injectable()
    class Worker {
      @Backpressure({ name: `queue${index}`, durable: true })
      async run() {}
    }
    return Worker;
  });
  await bootApp({ providers, resilience: { redis: redis.url, prefix: 'shop', circuits } });
  await sleep(300);
  const scans = /cmdstat_hgetall:calls=(\d+)/.exec(await redis.client.info('commandstats'))[1];
  expect(Number(scans)).toBeLessThan(200 * 5);
});

it("reports Redis's refusal of a script, and still opens alone", async () => {
  const a = await instance();
  const failures = [];
  a.app
    .get(ResilienceEvents)
    .ofType('failure')
    .subscribe(({ error }) => failures.push(String(error)));
  await redis.client.set(HASH, 'not a hash');
  expect([await a.call(boom), await a.call(fine)]).toEqual(['boom', 'circuit_open']);
  await eventually(() => expect(failures.join()).toContain('WRONGTYPE'));
});

it('spreads forceOpen and reset, and is not upset by its own echo', async () => {
  const [a, b] = [await instance(), await instance()];
  for (let i = 0; i < 3; i++) {
    a.circuit().forceOpen();
    await sleep(i);
    a.circuit().reset();
  }
  await sleep(100);
  expect(a.changes.map(({ reason }) => reason)).toEqual(Array(6).fill('manual'));
  a.circuit().forceOpen();
  await a.app.close();
  await becomes(b.circuit(), 'open');
  const c = await instance();
  expect(c.circuit().state).toBe('open');
  c.circuit().reset();
  await becomes(b.circuit(), 'closed');
});

it('shares each key on its own, as a digest', async () => {
  const keyed = { key: (host) => host };
  const [a, b] = [await instance(keyed), await instance(keyed)];
  await a.call(boom, 'secret');
  await eventually(() => expect(b.circuit().stats().circuits.open).toBe(1));
  const c = await instance(keyed);
  expect([await c.call(fine, 'secret'), await c.call(fine, 'other')]).toEqual([
    'circuit_open',
    'fine',
  ]);
  expect(JSON.stringify(await redis.client.hgetall(HASH))).not.toContain('secret');
  b.circuit().forceOpen();
  await becomes(a.circuit('other'), 'open');
  c.circuit().reset();
  await becomes(a.circuit(), 'closed');
});

it('keeps a bounded number of keys in Redis', async () => {
  const old = Array.from({ length: 10_001 }, (_, id) => [id, '{"state":"closed"}']);
  await redis.client.hset(HASH, Object.fromEntries(old));
  const a = await instance({ key: (host) => host });
  for (const key of ['x', 'y']) await a.call(boom, key);
  await a.app.close();
  const records = await redis.client.hvals(HASH);
  expect([records.length, records.filter((record) => record.includes('open')).length]).toEqual([
    10_001, 2,
  ]);
});

it('is not moved by a service with the same prefix on another database', async () => {
  const [ours, theirs] = [await instance(), await instance({}, `${redis.url}/1`)];
  await ours.call(boom);
  await stored();
  await sleep(100);
  expect(await theirs.call(fine)).toBe('fine');
});

it.each(['kill', 'freeze'] as const)(
  'opens and recovers alone after a %s of Redis',
  async (fault) => {
    const [a, b] = [await instance({ resetTimeout: 200 }), await instance({ resetTimeout: 200 })];
    await redis[fault]();
    expect([await a.call(boom), await a.call(fine), await b.call(fine)]).toEqual([
      'boom',
      'circuit_open',
      'fine',
    ]);
    await becomes(a.circuit(), 'half-open');
    expect(await a.call(fine)).toBe('fine');
    expect(a.circuit().state).toBe('closed');
  },
);

it('tells the fleet what happened while Redis was away, and what Redis lost', async () => {
  const keyed = { key: (host) => host, resetTimeout: '1h' };
  const a = await instance(keyed);
  a.circuit('before').forceOpen();
  await stored();
  await redis.kill();
  const b = await instance(keyed);
  await a.call(boom, 'during');
  await redis.launch();
  await becomes(b.circuit('before'), 'open');
  await becomes(b.circuit('during'), 'open');
});

it('catches up on a message that it missed', async () => {
  const [a, b] = [await instance(), await instance()];
  a.circuit().forceOpen();
  await becomes(b.circuit(), 'open');
  await redis.client.client('KILL', 'TYPE', 'pubsub');
  a.circuit().reset();
  await becomes(b.circuit(), 'closed');
});

it('opens and closes together on Redis Cluster', async () => {
  const cluster = await RedisCluster.start();
  try {
    const join = () =>
      instance({ resetTimeout: 200 }, new Cluster(cluster.nodes, { lazyConnect: true }));
    const [a, b] = [await join(), await join()];
    await a.call(boom);
    await becomes(b.circuit(), 'half-open');
    expect(await b.call(fine)).toBe('fine');
    await becomes(a.circuit(), 'closed');
  } finally {
    await cluster.stop();
  }
});
