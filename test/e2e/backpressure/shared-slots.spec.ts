import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import { Cluster } from 'ioredis';
import { Policies } from 'nestjs-breakwater';
import { bootApp } from '../../support/app.js';
import { bootQueueApp, openGatesAfterEach, outcomeOf } from '../../support/queue-app.js';
import { RedisCluster } from '../../support/redis-cluster.js';
import { RedisSentinel } from '../../support/redis-sentinel.js';
import { RedisServer } from '../../support/redis-server.js';
import { TcpProxy } from '../../support/tcp-proxy.js';
import { eventually, sleep } from '../../support/wait.js';

let redis: RedisServer;
beforeAll(async () => {
  redis = await RedisServer.start();
});
afterAll(() => redis.stop());

const isHeld = (member: string) => member.startsWith('h ');

/** Two instances of one app. Each target is one instance's way to Redis. */
async function bootPair(options = {}, targets: any[] = [redis.url, redis.url]) {
  const prefix = randomUUID();
  const [a, b] = await Promise.all(
    targets.map((target) =>
      bootQueueApp(
        { concurrency: 1, shared: true, maxWait: '50s', ...options },
        { resilience: { redis: target, prefix, storeTimeout: '5s' } },
      ),
    ),
  );
  const members = () => redis.client.zrange(`${prefix}:sl1:work`, '0', '-1');
  const untilInLine = (count: number) =>
    eventually(async () =>
      expect((await members()).filter((member) => member.startsWith('w '))).toHaveLength(count),
    );
  return { a, b, members, untilInLine };
}

describe('shared slots', () => {
  openGatesAfterEach();

  it('serve waiters in order across instances, by priority first', async () => {
    const { a, b, untilInLine } = await bootPair({ priority: (task) => task.priority });
    await a.occupy();
    const leaver = new AbortController();
    const order = [];
    const line = [
      [a, 'gone'],
      [b, '1'],
      [a, '2'],
      [b, '3'],
      [b, '4'],
      [a, 'vip'],
    ] as const;
    for (const [index, [app, id]] of line.entries()) {
      app.gates.finish(id);
      const task = { id, priority: id === 'vip' ? 'high' : 'normal' };
      const signal = id === 'gone' ? leaver.signal : undefined;
      void outcomeOf(app.worker.work(task, signal).then(() => order.push(id)));
      await untilInLine(index + 1);
    }
    leaver.abort();
    await untilInLine(5);
    a.gates.finish('first');
    await eventually(() => expect(order).toEqual(['vip', '1', '2', '3', '4']));
  });

  it("hold each key to its own limit, and keep the key's text out of Redis", async () => {
    const concurrency = async (task) => (task.tenant === 'secret-pro' ? 2 : 1);
    const { a, b, members } = await bootPair({
      key: (task) => task.tenant,
      concurrency,
      maxDepth: 0,
    });
    const start = (app, id, tenant) => outcomeOf(app.worker.work({ id, tenant }));
    void start(a, 'free', 'secret-free');
    void start(a, 'pro', 'secret-pro');
    await a.gates.untilStarted('free', 'pro');
    expect(await start(b, 'no', 'secret-free')).toBe('queue_full');
    void start(b, 'pro 2', 'secret-pro');
    await b.gates.untilStarted('pro 2');
    expect(await start(a, 'no', 'secret-pro')).toBe('queue_full');
    expect((await members()).join()).not.toContain('secret');
  });

  it('stay taken while work runs for longer than stallTimeout', async () => {
    const { a, b } = await bootPair({ stallTimeout: '3s' });
    await a.occupy();
    const call = b.call('next');
    await sleep(3500);
    expect(b.gates.started).toEqual([]);
    b.gates.openAll();
    a.gates.openAll();
    expect(await call).toBe('done next');
  });

  it('leave nothing behind for idle keys, and then send nothing', async () => {
    const { a, members } = await bootPair({ key: (task) => task.id, stallTimeout: '2s' }, [
      redis.url,
    ]);
    a.gates.openAll();
    await Promise.all(Array.from({ length: 3000 }, (_, n) => a.call(`${n}`)));
    await a.untilStats({ keys: 0, completed: 3000 });
    await eventually(async () => expect(await members()).toEqual([]));
    await redis.client.config('RESETSTAT');
    await sleep(1000);
    expect(await redis.client.info('commandstats')).not.toContain('zrangebylex');
  });

  it('are given back when the app closes', async () => {
    const { a, members } = await bootPair({}, [redis.url]);
    a.gates.openAll();
    await a.call('one');
    await a.close();
    expect(await members()).toEqual([]);
  });

  it('are stated again when Redis has lost them', async () => {
    const { a, members } = await bootPair({ stallTimeout: '2s' }, [redis.url]);
    await a.occupy();
    await redis.client.flushall();
    await eventually(async () => expect((await members()).join()).toContain('h - '));
  });

  it('stay within the limit when Redis evicts them', async () => {
    const { a, b, members, untilInLine } = await bootPair({ concurrency: 2, stallTimeout: '10m' });
    await a.occupy();
    const calls = [a.call('second')];
    await a.gates.untilStarted('second');
    calls.push(b.call('third'), b.call('fourth'));
    await untilInLine(2);
    await redis.client.flushall();
    calls.push(b.call('fifth'));
    await untilInLine(3);
    await sleep(1000);
    expect([b.gates.started, (await members()).filter(isHeld).length]).toEqual([[], 2]);
    a.gates.openAll();
    b.gates.openAll();
    expect(await Promise.all(calls)).toHaveLength(4);
  });

  it("pass over a silent instance's waiters within moments, but leave it the slot that it uses", async () => {
    const proxy = await TcpProxy.start(redis.port);
    const { a, b, untilInLine } = await bootPair({ concurrency: 2, stallTimeout: '10m' }, [
      redis.url,
      proxy.url,
    ]);
    await a.occupy();
    await b.occupy();
    for (let call = 0; call < 8; call++) void b.call(`lost ${call}`);
    await untilInLine(8);
    const calls = [a.call('next'), a.call('last')];
    await untilInLine(10);
    await proxy.stop();
    a.gates.finish('first');
    await a.gates.untilStarted('next');
    await sleep(600);
    expect(a.gates.started).toEqual(['first', 'next']);
    a.gates.openAll();
    b.gates.openAll();
    expect(await Promise.all(calls)).toEqual(['done next', 'done last']);
  });

  it('are shared out while Redis is down, and a newcomer takes one', async () => {
    const server = await RedisServer.start();
    const boot = () =>
      bootQueueApp(
        { concurrency: 6, shared: true, maxWait: '50s' },
        { resilience: { redis: server.url, prefix: 'a', storeTimeout: '5s' } },
      );
    const fleet = [await boot(), await boot(), await boot()];
    await sleep(100);
    await server.stop();
    fleet.push(await boot());
    for (const app of fleet) for (let call = 0; call < 6; call++) void app.call(`${call}`);
    await eventually(() =>
      expect(fleet.map(({ gates }) => gates.started.length)).toEqual([2, 2, 2, 1]),
    );
  });

  it('lose no slot or place to a lost reply or a lost message', async () => {
    const proxy = await TcpProxy.start(redis.port);
    const { a, b, untilInLine } = await bootPair({ stallTimeout: '3s' }, [redis.url, proxy.url]);
    await a.occupy();
    proxy.replies = 'cut-once';
    const call = b.call('next');
    await untilInLine(1);
    await b.untilStats({ depth: 1 });
    proxy.silence((opening) => /subscribe/i.test(opening));
    b.gates.openAll();
    a.gates.openAll();
    expect(await call).toBe('done next');
    expect(await a.call('last')).toBe('done last');
    await b.close();
    await proxy.stop();
  });

  it('never pass the limit, and end with every call answered, whatever callers do', async () => {
    const options = { redis: redis.url, prefix: randomUUID(), storeTimeout: '5s' };
    const queue = { name: 'work', shared: true, concurrency: 2, maxDepth: 4, maxWait: '50s' };
    const placing = {
      key: (plan) => plan.key,
      fairBy: (plan) => plan.tenant,
      priority: (plan) => plan.priority,
    };
    const working = [0, 0];
    let mostWorking = 0;
    const fleet = [];
    for (let n = 0; n < 3; n++) {
      const policies = (await bootApp({ resilience: options })).get(Policies);
      fleet.push(
        policies.wrap({ queue: { ...queue, ...placing } }, async ({ key, runMs }) => {
          mostWorking = Math.max(mostWorking, ++working[key]);
          if (runMs) await sleep(runMs);
          working[key]--;
        }),
      );
    }
    const plan = fc.record({
      instance: fc.nat(2),
      key: fc.nat(1),
      tenant: fc.nat(2),
      priority: fc.constantFrom('high', 'normal', 'low'),
      afterMs: fc.nat(8),
      runMs: fc.nat(3),
    });
    const property = fc.asyncProperty(
      fc.array(plan, { maxLength: 60, size: 'max' }),
      async (plans) => {
        const calls = plans.map((next) =>
          outcomeOf(sleep(next.afterMs).then(() => fleet[next.instance](next))),
        );
        for (const outcome of await Promise.all(calls)) {
          expect([undefined, 'queue_full', 'dropped']).toContain(outcome);
        }
        await eventually(async () => {
          const members = await redis.client.zrange(`${options.prefix}:sl1:work`, '0', '-1');
          expect(members.filter((member) => !member.startsWith('!'))).toEqual([]);
        });
      },
    );
    await fc.assert(property, { seed: 8, numRuns: 25 });
    expect(mostWorking).toBe(2);
  });

  it.each([
    ['local', ['first'], 1],
    ['allow', ['first', 'waiter', 'late'], 0],
    ['deny', ['first'], 0],
  ])(
    'follow onStoreError %s while Redis is down, and recover',
    async (onStoreError, started, depth) => {
      const server = await RedisServer.start();
      try {
        const { a, b } = await bootPair({ onStoreError, maxDepth: 1, stallTimeout: '3s' }, [
          server.url,
          server.url,
        ]);
        await a.occupy();
        const waiter = a.call('waiter');
        await a.untilStats({ depth: 1 });
        await server.kill();
        await eventually(async () =>
          expect((await a.queue.stats()).storeErrors).toBeGreaterThan(0),
        );
        await sleep(600);
        await a.untilStats({ depth });
        const late = a.call('late');
        await eventually(() => expect(a.gates.started).toEqual(started));
        if (onStoreError === 'local') expect(await late).toBe('queue_full');
        if (onStoreError === 'deny') {
          expect([await waiter, await late]).toEqual(['store_unavailable', 'store_unavailable']);
        }

        await server.launch();
        await eventually(async () => {
          const [key] = await server.client.keys('*:sl1:*');
          const held = (await server.client.zrange(key, '0', '-1')).filter((member) =>
            member.startsWith('h '),
          );
          expect(held).toHaveLength(started.length);
        });
        a.gates.openAll();
        b.gates.openAll();
        await eventually(async () => expect(await b.call('after')).toBe('done after'));
        await Promise.all([a.close(), b.close()]);
      } finally {
        await server.stop();
      }
    },
  );

  it.each(['Sentinel', 'Cluster'])('hold on %s', async (topology) => {
    const servers: any = await (topology === 'Cluster' ? RedisCluster : RedisSentinel).start();
    const client = servers.nodes && new Cluster(servers.nodes, { lazyConnect: true });
    try {
      const { a, b } = await bootPair({}, Array(2).fill(client ?? servers.options));
      await a.occupy();
      b.gates.openAll();
      const call = b.call('next');
      await b.untilStats({ depth: 1, running: 0, storeErrors: 0 });
      a.gates.openAll();
      expect(await call).toBe('done next');
      await Promise.all([a.close(), b.close()]);
    } finally {
      client?.disconnect();
      await servers.stop();
    }
  });
});
