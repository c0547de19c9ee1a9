import { afterAll, afterEach, beforeAll, beforeEach, describe, expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Cluster, Redis } from 'ioredis';
import { Redis as Redis5 } from 'ioredis5';
import {
  Backpressure,
  CircuitRegistry,
  RateLimiter,
  ResilienceControl,
  ResilienceEvents,
} from 'nestjs-breakwater';
import { ResilienceHealthIndicator, ResilienceHealthModule } from 'nestjs-breakwater/health';
import { bootApp } from '../../support/app.js';
import { freePort } from '../../support/free-port.js';
import { RedisCluster } from '../../support/redis-cluster.js';
import { RedisServer } from '../../support/redis-server.js';
import { eventually } from '../../support/wait.js';

@Injectable()
class Reports {
  @Backpressure({ name: 'reports', durable: true })
  async double(number: number) {
    return 2 * number;
  }
}

async function instance(redis, { providers = [], ...options }: any = {}) {
  const events = [];
  const listen = (stream) => stream.subscribe((event) => events.push(event));
  const app = await bootApp({
    imports: [ResilienceHealthModule],
    providers: [
      ...providers,
      { provide: 'events', useFactory: listen, inject: [ResilienceEvents] },
    ],
    resilience: {
      redis,
      prefix: 'shop',
      storeTimeout: '2s',
      rateLimits: { api: { limit: 5, window: '1h', onStoreError: 'deny' } },
      ...options,
    },
  });
  const consume = (key: string) => app.get(RateLimiter).consume('api', key);
  const reported = () =>
    events.map(({ reason, error }) => reason ?? error?.message ?? '').join('\n');
  const health = async () => (await app.get(ResilienceHealthIndicator).check()).resilience;
  return { ...app, events, consume, reported, health };
}

async function expectOneLimit(fleet) {
  const calls = ['a', 'b'].map((key) =>
    Promise.all(fleet.flatMap((app) => Array.from({ length: 5 }, () => app.consume(key)))),
  );
  for (const decisions of await Promise.all(calls)) {
    expect(decisions.filter(({ allowed }) => allowed)).toHaveLength(5);
  }
}

describe('a Cluster behind one address', () => {
  let cluster: RedisCluster;
  beforeAll(async () => void (cluster = await RedisCluster.start()), 60_000);
  afterAll(() => cluster.stop());

  it('holds a limit and runs durable jobs, however it is given', async () => {
    const [first, second, third] = cluster.masters;
    const targets = [
      first.url,
      { host: '127.0.0.1', port: second.port },
      new Redis5(third.url, { lazyConnect: true }),
      new Cluster(cluster.nodes, { lazyConnect: true }),
    ];
    const fleet = [];
    for (const target of targets) fleet.push(await instance(target, { providers: [Reports] }));
    for (const app of fleet) await eventually(() => app.consume('warm-up'));
    await expectOneLimit(fleet);
    for (const app of fleet) expect(await app.get(Reports).double(4)).toBe(8);
    expect(fleet.map((app) => app.reported()).join()).not.toMatch(/CROSSSLOT|MOVED/);
  });

  it('is seen when it was down at boot', async () => {
    const node = cluster.masters[1];
    await node.kill();
    const options = { prefix: 'late', providers: [Reports] };
    const fleet = [await instance(node.url, options), await instance(node.url, options)];
    await node.launch();
    for (const app of fleet) {
      await eventually(() => Promise.all([...'uvwxyz0123'].map(app.consume)), 20_000);
    }
    await expectOneLimit(fleet);
    expect(await eventually(() => fleet[0].get(Reports).double(4))).toBe(8);
  }, 60_000);

  it("follows the rotated password of the app's client", async () => {
    const servers = [...cluster.masters, cluster.replica];
    const onAll = (...command: [string, ...string[]]) =>
      Promise.all(servers.map(({ client }) => client.call(...command)));
    await onAll('ACL', 'SETUSER', 'app', 'on', '>old', '~*', '&*', '+@all');
    const own = new Redis(cluster.masters[0].url, {
      username: 'app',
      password: 'old',
      lazyConnect: true,
    });
    const [app, other] = [await instance(own), await instance(cluster.masters[0].url)];
    await eventually(() => app.consume('before'));
    await onAll('ACL', 'SETUSER', 'app', 'resetpass', '>new');
    own.options.password = 'new';
    await onAll('CLIENT', 'KILL', 'USER', 'app');
    await eventually(() => app.consume('after'));
    await eventually(async () => {
      await other.get(ResilienceControl).ban({ user: 'u' });
      expect(await app.get(ResilienceControl).bans()).toHaveLength(1);
    });
  });
});

it.each([
  ['a Cluster of one node', []],
  ['a sharding proxy, which has slots and no CLUSTER command', ['--rename-command', 'CLUSTER', '']],
])('holds a limit on %s', async (_name, moreArgs) => {
  const args = ['--cluster-enabled', 'yes', '--cluster-port', `${await freePort()}`];
  const node = await RedisServer.start(args);
  try {
    await node.client.call('CLUSTER', 'ADDSLOTSRANGE', 0, 16_383);
    await node.client.call('CLUSTER', 'SAVECONFIG');
    await node.kill();
    args.push(...moreArgs);
    await node.launch();
    const fleet = [await instance(node.url), await instance(node.url)];
    for (const app of fleet) await eventually(() => app.consume('warm-up'));
    await expectOneLimit(fleet);
  } finally {
    await node.stop();
  }
});

describe('one server', () => {
  let server: RedisServer;
  beforeEach(async () => void (server = await RedisServer.start()));
  afterEach(() => server.stop());

  const setUser = (...rules: string[]) => server.client.call('ACL', 'SETUSER', 'shop', ...rules);
  const EVERYTHING = ['on', '>secret', '~*', '&*', '+@all'];
  const url = (path = '') => `redis://shop:secret@127.0.0.1:${server.port}${path}`;

  it.each([
    [6, Redis],
    [5, Redis5],
  ])("follows the rotated password of the app's client, ioredis %d", async (_major, Class) => {
    await setUser(...EVERYTHING);
    const own = new Class(url(), { lazyConnect: true });
    const app = await instance(own, { providers: [Reports] });
    expect(await app.get(Reports).double(1)).toBe(2);
    await setUser('resetpass', '>rotated');
    await server.client.client('KILL', 'USER', 'shop');
    await eventually(() => expect(app.reported()).toContain('WRONGPASS'));
    own.options.password = 'rotated';
    await eventually(() => app.consume('a'));
    expect(await eventually(() => app.get(Reports).double(2))).toBe(4);
  });

  it('takes a refusal of every script for an outage, whatever its words', async () => {
    await server.stop();
    server = await RedisServer.start(['--rename-command', 'EVALSHA', '']);
    const app = await instance(server.url);
    expect(app.events).toMatchObject([{ type: 'store', state: 'down' }]);
    expect(app.reported()).toBe("ERR unknown command 'evalsha'");
  });

  it.each(['-evalsha', '-psetex -set -mget -get'])(
    'reports a denial that begins later: %s',
    async (rules) => {
      await setUser(...EVERYTHING);
      const app = await instance(url());
      await app.consume('a');
      await setUser(...rules.split(' '));
      await expect(app.consume('a')).rejects.toMatchObject({ code: 'store_unavailable' });
      await eventually(() => expect(app.reported()).toMatch(/NOPERM|can't run this command/));
      await setUser('+@all');
      await eventually(() => app.consume('a'));
    },
  );

  it('reports a denied channel, keeps the others and the limits, and still hears changes', async () => {
    await setUser('on', '>secret', '~*', '&shop:cb:*', '+@all');
    const circuits = { dep: { shared: true } };
    const [app, other] = [
      await instance(url(), { circuits }),
      await instance(server.url, { circuits }),
    ];
    await eventually(() => expect(app.reported()).toMatch(/cannot subscribe to shop:.*NOPERM/));
    expect((await app.consume('a')).remaining).toBe(4);
    expect(await app.health()).toMatchObject({
      degraded: true,
      storeErrors: { redis: expect.stringContaining('NOPERM') },
    });
    other.get(CircuitRegistry).get('dep').forceOpen();
    await other.get(ResilienceControl).ban({ user: 'u' });
    await eventually(async () => {
      expect(app.get(CircuitRegistry).get('dep').state).toBe('open');
      expect(await app.get(ResilienceControl).bans()).toHaveLength(1);
    }, 15_000);
    await setUser('&*');
    await eventually(async () => expect((await app.health()).storeErrors).toEqual({}), 15_000);
  });

  it('writes nothing to database 0 when SELECT is denied', async () => {
    await setUser(...EVERYTHING, '-select');
    const app = await instance(url('/2'));
    await expect(app.consume('a')).rejects.toMatchObject({ code: 'store_unavailable' });
    expect(app.reported()).toMatch(/NOPERM.*select/);
    await setUser('+select');
    await eventually(() => app.consume('a'));
    expect(await server.client.info('keyspace')).toMatch(/Keyspace\s+db2:/);
  });

  it('boots 50 durable queues and 200 shared circuits at the cost of their sum', async () => {
    const providers = Array.from({ length: 50 }, (_, index) => {
      @Injectable()
      class Worker {
        @Backpressure({ name: `queue${index}`, durable: true })
        async run() {}
      }
      return Worker;
    });
    const names = Array.from({ length: 200 }, (_, index) => `dep${index}`);
    const circuits = Object.fromEntries(names.map((name) => [name, { shared: true }]));
    const app = await instance(server.url, { circuits, providers, storeTimeout: '10s' });
    await Promise.all(providers.map((worker) => app.get(worker).run()));
    const [, calls] = /cmdstat_evalsha:calls=(\d+)/.exec(await server.client.info('commandstats'));
    expect(Number(calls)).toBeLessThan(2000);
  });
});
