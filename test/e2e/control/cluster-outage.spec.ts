import { Socket } from 'node:net';
import { expect, it, jest } from '@jest/globals';
import { Cluster } from 'ioredis';
import { RedisCluster } from '../../support/redis-cluster.js';
import { eventually, sleep } from '../../support/wait.js';
import { instance, loginLimit } from './incident-app.js';

it('leaks no listener while a whole Cluster is down, and hears changes after', async () => {
  const cluster = await RedisCluster.start();
  const servers = [...cluster.masters, cluster.replica];
  const redis = new Cluster(cluster.nodes, { lazyConnect: true });
  const listening = async () => {
    const lists = await Promise.all(servers.map(({ client }) => client.client('LIST')));
    return lists.join().match(/ sub=[1-9]/g)?.length;
  };
  try {
    const [a, b] = [await instance({ redis, prefix: 'p' }), await instance({ redis, prefix: 'p' })];
    await eventually(async () => expect(await listening()).toBe(2));
    const on = jest.spyOn(Socket.prototype, 'on');
    for (const server of servers) await server.kill();
    await sleep(1000);
    const counts = on.mock.contexts.map((socket: Socket) => socket.listenerCount('close'));
    on.mockRestore();
    expect(counts.filter((count) => count > 10)).toHaveLength(0);

    for (const server of servers) await server.launch();
    await eventually(async () => expect(await listening()).toBe(2));
    await eventually(() => a.control.override(loginLimit(9)), 20_000);
    await eventually(async () => expect(await b.limit()).toBe(9));
    await Promise.all([a.close(), b.close()]);
  } finally {
    await cluster.stop();
  }
});
