import assert from 'node:assert/strict';
import { freePort } from './free-port.js';
import { RedisServer } from './redis-server.js';
import { eventually } from './wait.js';

const SLOT_RANGES = [
  [0, 5460],
  [5461, 10_922],
  [10_923, 16_383],
];

/** Three masters, and a replica of the first that takes over within a few seconds. */
export class RedisCluster {
  private constructor(
    readonly masters: RedisServer[],
    readonly replica: RedisServer,
  ) {}

  static async start(args: string[] = []): Promise<RedisCluster> {
    const servers: RedisServer[] = [];
    const addresses: (string | number)[][] = [];
    for (let node = 0; node <= SLOT_RANGES.length; node++) {
      const busPort = await freePort();
      const server = await RedisServer.start([
        ...args,
        ...['--cluster-enabled', 'yes', '--cluster-port', `${busPort}`],
        ...['--cluster-node-timeout', '1500', '--cluster-require-full-coverage', 'no'],
        ...['--repl-diskless-sync-delay', '0', '--repl-ping-replica-period', '1'],
      ]);
      const range = SLOT_RANGES[node];
      await server.client.call('CLUSTER', 'SET-CONFIG-EPOCH', node + 1);
      if (range) await server.client.call('CLUSTER', 'ADDSLOTSRANGE', ...range);
      for (const address of addresses) await server.client.call('CLUSTER', 'MEET', ...address);
      addresses.push(['127.0.0.1', server.port, busPort]);
      servers.push(server);
    }
    const cluster = new RedisCluster(servers.slice(0, -1), servers.at(-1));
    const firstId = await cluster.masters[0].client.cluster('MYID');
    await eventually(() => cluster.replica.client.cluster('REPLICATE', firstId));
    await eventually(async () => {
      assert.match(await cluster.replica.client.info(), /master_link_status:up/);
      for (const { client } of servers) {
        assert.match(
          await client.cluster('INFO'),
          /cluster_state:ok\s+cluster_slots_assigned:16384/,
        );
        assert.match(`${await client.cluster('NODES')}`, /slave/);
      }
    }, 20_000);
    return cluster;
  }

  /** Startup nodes for an ioredis `Cluster`. */
  get nodes() {
    return this.masters.map(({ port }) => ({ host: '127.0.0.1', port }));
  }

  async stop(): Promise<void> {
    for (const server of [this.replica, ...this.masters]) await server.stop();
  }
}
