import { afterEach, beforeEach, describe, expect, it } from '@jest/globals';
import { Policies, QueueRegistry } from 'nestjs-breakwater';
import { Fleet } from '../../../libs/resilience/src/control/fleet.js';
import { Runtime } from '../../../libs/resilience/src/nest/runtime.js';
import { RedisCluster } from '../../support/redis-cluster.js';
import { RedisSentinel } from '../../support/redis-sentinel.js';
import { RedisServer } from '../../support/redis-server.js';
import { TcpProxy } from '../../support/tcp-proxy.js';
import { eventually, sleep } from '../../support/wait.js';
import { instance, loginLimit } from './incident-app.js';

const HISTORY_KEY = 'shop:ctl1:{control}:history';

let server: RedisServer;
beforeEach(async () => void (server = await RedisServer.start()));
afterEach(() => server.stop());

const BANNED = { from: '127.0.0.2' };

const join = (options = {}) =>
  instance({ redis: server.url, prefix: 'shop', storeTimeout: '2s', ...options });
const hasLimit = (app, limit, policy?) =>
  eventually(async () => expect(await app.limit(policy)).toBe(limit));
const listening = (count) =>
  eventually(async () => {
    const [, listeners] = await server.client.pubsub('NUMSUB', 'shop:ctl1:0:questions');
    expect(listeners).toBe(count);
  });

async function changeAll({ control }) {
  await control.override(loginLimit(9), { by: 'on-call' });
  await control.ban({ address: BANNED.from });
  await control.forceOpen('payments');
  await control.pause('exports');
}

async function stateOf(app) {
  const { paused } = await app.get(QueueRegistry).get('exports').stats();
  return [await app.limit(), await app.status('/open', BANNED), app.circuit.state, paused];
}
const CHANGED = [9, 429, 'open', true];
const UNCHANGED = [3, 200, 'closed', false];
const reaches = (app, state) => eventually(async () => expect(await stateOf(app)).toEqual(state));

async function undoAll({ control }) {
  await control.revert((await control.overrides())[0].id);
  await control.unban({ address: BANNED.from });
  await control.reset('payments');
  await control.resume('exports');
}

it('reaches running instances once, and new ones before they serve', async () => {
  const [a, b] = [await join(), await join()];
  await changeAll(a);
  await reaches(b, CHANGED);
  expect(b.events).toEqual(a.events);
  await Promise.all([a.close(), b.close()]);

  const [c, d] = [await join(), await join()];
  expect(await stateOf(c)).toEqual(CHANGED);
  await undoAll(c);
  await reaches(d, UNCHANGED);
  expect(await stateOf(await join())).toEqual(UNCHANGED);
  expect((await d.control.history()).map(({ action }) => action).join(' ')).toBe(
    'resume reset unban revert pause force-open ban override',
  );
});

it('leaves another database alone', async () => {
  const [a, b, other] = [await join(), await join(), await join({ redis: `${server.url}/1` })];
  await changeAll(a);
  await reaches(b, CHANGED);
  expect(await stateOf(other)).toEqual(UNCHANGED);
});

it('asks nothing of Redis for a request', async () => {
  const app = await join();
  await changeAll(app);
  await listening(1);
  await sleep(200);
  await server.client.config('RESETSTAT');
  expect([await app.status('/open', BANNED), await app.status('/open')]).toEqual([429, 200]);
  expect(await server.client.info('commandstats')).not.toMatch(/cmdstat_(eval|h)/);
});

it('lapses while Redis is down, and takes no change then', async () => {
  const [a, b] = [await join(), await join()];
  await a.control.override(loginLimit(9), { for: '3s' });
  await a.control.ban({ address: BANNED.from }, { for: '3s' });
  await reaches(b, [9, 429, 'closed', false]);
  await server.kill();
  await expect(b.control.forceOpen('payments')).rejects.toMatchObject({
    code: 'store_unavailable',
  });
  await reaches(b, UNCHANGED);
  await eventually(() =>
    expect(b.events.filter(({ action }) => action === 'lapse')).toHaveLength(2),
  );
});

it('catches up on what it missed, and does not bring back what was ended', async () => {
  const proxy = await TcpProxy.start(server.port);
  try {
    const [a, b] = [await join(), await join({ redis: proxy.url })];
    for (const [act, state] of [
      [changeAll, CHANGED],
      [undoAll, UNCHANGED],
    ] as const) {
      await listening(2);
      proxy.silence();
      await act(a);
      proxy.cut();
      await reaches(b, state);
    }
    expect(await stateOf(await join())).toEqual(UNCHANGED);
  } finally {
    await proxy.stop();
  }
});

it.each([
  ['a restart', () => server.kill().then(() => server.launch())],
  ['a flush', () => server.client.flushall()],
])('writes the changes back after %s of Redis', async (_name, lose) => {
  const a = await join();
  await changeAll(a);
  await lose();
  await reaches(await join(), CHANGED);
  expect(a.events).toHaveLength(4);
});

it.each([
  ['a restart', () => server.kill().then(() => server.launch())],
  ['a flush', () => server.client.flushall()],
])('keeps the history through %s of Redis, for later instances too', async (_name, lose) => {
  const first = await join();
  for (let limit = 1; limit <= 23; limit++) {
    await first.control.revert((await first.control.override(loginLimit(limit))).id);
  }
  const before = await first.control.history();
  await first.close();
  // It saw none of them being made.
  const second = await join();
  await lose();
  await eventually(() => second.control.pause('exports'));
  await eventually(async () => expect(await server.client.llen(HISTORY_KEY)).toBe(47));
  await second.close();
  const [newest, ...rest] = await (await join()).control.history();
  expect([newest.action, rest.length]).toEqual(['pause', 46]);
  expect(rest).toEqual(before);
});

it('learns the changes when Redis was down at its boot', async () => {
  await changeAll(await join());
  server.freeze();
  const late = await join({ storeTimeout: '200ms' });
  server.thaw();
  await reaches(late, CHANGED);
});

it('changes a policy that only another instance has, or that is made later', async () => {
  const mail = { limit: 1, window: '1h' };
  const [web, worker] = [await join(), await join({ rateLimits: { mail } })];
  await listening(2);
  const change = (limit) => web.control.override({ rateLimits: { mail: { limit } } });
  await expect(change(-1)).rejects.toThrow('rateLimits.mail: limit must be');
  await change(4);
  await hasLimit(worker, 4, 'mail');
  web.get(Policies).wrap({ rateLimit: { name: 'mail', ...mail } }, async () => undefined);
  await hasLimit(web, 4, 'mail');
});

it('sums the most refused clients, and stores no user', async () => {
  const [a, b] = [await join(), await join()];
  await listening(2);
  const as = (user) => ({ headers: { 'x-user': user } });
  for (let call = 0; call < 8; call++) await [a, b][call % 2].status('/account', as('flooder'));
  for (let call = 0; call < 4; call++) await b.status('/account', as('eager'));
  await eventually(async () =>
    expect(await a.control.topRefused('account')).toEqual([
      { client: 'flooder', kind: 'user', count: 5 },
      { client: 'eager', kind: 'user', count: 1 },
    ]),
  );
  await a.control.ban({ user: 'flooder' });
  await eventually(async () => expect(await b.control.bans()).toMatchObject([{ user: 'flooder' }]));
  const stored = [
    await server.client.keys('*'),
    await server.client.hgetall('shop:ctl1:{control}:changes'),
    await server.client.lrange('shop:ctl1:{control}:history', 0, -1),
  ];
  expect(JSON.stringify([stored, a.events, b.events])).not.toContain('flooder');

  const late = await join();
  expect(await late.control.unban((await late.control.bans())[0])).toBe(true);
  await eventually(async () => expect(await a.control.bans()).toEqual([]));
});

it('tells an instance that went silent from one that left', async () => {
  const proxy = await TcpProxy.start(server.port);
  try {
    const apps = [await join(), await join(), await join({ redis: proxy.url })];
    const fleets = apps.map((app) => app.get(Runtime).environment.service(Fleet));
    for (const [index, fleet] of fleets.entries()) {
      fleet.answer('add', (number: number) => number + index);
      fleet.enrol();
    }
    const ask = async () => {
      const { answers, silent, isFleetWide } = await fleets[0].ask('add', 10);
      const values = answers.map(({ value }) => value).sort();
      return [values, silent.map(({ instance }) => instance.id), isFleetWide];
    };
    await eventually(async () => expect(await ask()).toEqual([[10, 11, 12], [], true]));
    await apps[1].close();
    proxy.silence();
    expect(await ask()).toEqual([[10], [fleets[2].self.id], true]);
    await server.kill();
    expect(await ask()).toEqual([[10], [], false]);
  } finally {
    await proxy.stop();
  }
});

describe.each([
  ['Sentinel', () => RedisSentinel.start(), (redis) => redis.options],
  ['Cluster', () => RedisCluster.start(), (redis) => redis.masters[1].url],
])('on %s', (_name, start, targetOf) => {
  it('changes the fleet, and goes on after a failover', async () => {
    const redis: any = await start();
    try {
      const options = { redis: targetOf(redis), storeTimeout: '500ms' };
      const [a, b] = [await join(options), await join(options)];
      await eventually(() => a.control.resume('exports'));
      await changeAll(a);
      await reaches(b, CHANGED);
      await (redis.master ?? redis.masters[0]).kill();
      await eventually(() => b.control.override(loginLimit(20)), 30_000);
      await hasLimit(a, 20);
      for (let call = 0; call < 5; call++)
        await a.status('/account', { headers: { 'x-user': 'u' } });
      await eventually(async () => expect(await b.control.topRefused('account')).toHaveLength(1));
      await reaches(await join(options), [20, 429, 'open', true]);
    } finally {
      await redis.stop();
    }
  }, 90_000);
});
