import { describe, expect, it } from '@jest/globals';
import { Cluster } from 'ioredis';
import { ResilienceControl } from 'nestjs-breakwater';
import { bootQueueApp, openGatesAfterEach } from '../../support/queue-app.js';
import { RedisCluster } from '../../support/redis-cluster.js';
import { RedisSentinel } from '../../support/redis-sentinel.js';
import { RedisServer } from '../../support/redis-server.js';
import { eventually } from '../../support/wait.js';

/** The first master of the Cluster, which has the replica, holds this key. */
const KEY = 'a:sl1:work';

/** No lease is renewed or ends within a test, so neither can hide a slot that was lost. */
function bootPair(redis: any) {
  const queue = { concurrency: 1, shared: true, maxWait: '50s', stallTimeout: '10m' } as const;
  const boot = () =>
    bootQueueApp(queue, { resilience: { redis, prefix: 'a', storeTimeout: '5s' } });
  return Promise.all([boot(), boot()]);
}

async function membersOf({ client }: RedisServer, kind: 'h' | 'w') {
  const members = await client.zrange(KEY, '0', '-1');
  return members.filter((member) => member.startsWith(kind));
}

describe('shared slots', () => {
  openGatesAfterEach();

  it.each(['a release', 'a slot in use'])(
    'are right after Redis has forgotten %s',
    async (lost) => {
      const server = await RedisServer.start();
      try {
        const [a, b] = await bootPair(server.url);
        const untilHeld = (count: number) =>
          eventually(async () => expect(await membersOf(server, 'h')).toHaveLength(count));
        await a.occupy();
        if (lost === 'a release') await server.client.save();
        a.gates.finish('first');
        await untilHeld(0);
        if (lost === 'a slot in use') {
          await server.client.save();
          void a.call('second');
          await a.gates.untilStarted('second');
        }
        await server.kill();
        await server.launch();
        await untilHeld(lost === 'a release' ? 0 : 1);
        a.gates.openAll();
        b.gates.openAll();
        expect(await b.call('next')).toBe('done next');
        await Promise.all([a.close(), b.close()]);
      } finally {
        await server.stop();
      }
    },
  );

  it.each(['Sentinel', 'Cluster'])(
    'keep the slot and the line through a %s failover',
    async (kind) => {
      const servers: any = await (kind === 'Cluster' ? RedisCluster : RedisSentinel).start();
      const client = servers.nodes && new Cluster(servers.nodes, { lazyConnect: true });
      const { replica, master = servers.masters[0] } = servers;
      try {
        const [a, b] = await bootPair(client ?? servers.options);
        await a.occupy();
        const calls = [a.call('second')];
        await eventually(async () => expect(await membersOf(master, 'w')).toHaveLength(1));
        await master.client.wait(1, 5000);
        const [before] = await membersOf(master, 'h');
        await master.kill();

        // A restated slot has a new id.
        await eventually(async () => {
          const held = await membersOf(replica, 'h');
          expect([held.length, held[0] === before]).toEqual([1, false]);
        }, 30_000);
        // Control refuses a change until this instance has found Redis again.
        await eventually(() => b.get(ResilienceControl).resume('work'), 20_000);
        await eventually(async () => expect(await membersOf(replica, 'w')).toHaveLength(1));
        b.gates.openAll();
        calls.push(b.call('third'));
        await eventually(async () => expect(await membersOf(replica, 'w')).toHaveLength(2));
        a.gates.finish('first');
        await a.gates.untilStarted('second');
        expect(b.gates.started).toEqual([]);
        a.gates.openAll();
        expect(await Promise.all(calls)).toEqual(['done second', 'done third']);
        await eventually(async () => expect(await membersOf(replica, 'h')).toEqual([]));
        await Promise.all([a.close(), b.close()]);
      } finally {
        client?.disconnect();
        await servers.stop();
      }
    },
  );
});
