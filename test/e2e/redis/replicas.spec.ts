import { afterEach, beforeEach, expect, it } from '@jest/globals';
import { RedisScript } from '../../../libs/resilience/src/redis/redis-script.js';
import { connect } from '../../support/limiter-rig.js';
import { RedisServer } from '../../support/redis-server.js';
import { eventually } from '../../support/wait.js';

const INCREMENT = new RedisScript(`return redis.call('INCR', KEYS[1])`);

let master: RedisServer;
let replica: RedisServer;
beforeEach(async () => {
  master = await RedisServer.start(['--repl-diskless-sync-delay', '0']);
  replica = await RedisServer.start(['--replicaof', '127.0.0.1', `${master.port}`]);
  await master.client.set('ready', 1);
  await eventually(async () => expect(await master.client.wait(1, 100)).toBe(1));
  await master.client.config('RESETSTAT');
});
afterEach(() => Promise.all([master.stop(), replica.stop()]));

async function instance() {
  const { redis } = await connect(master.url);
  return { redis, write: () => redis.runReplicated(INCREMENT, ['n'], []) };
}

const waits = async () =>
  Number(/cmdstat_wait:calls=(\d+)/.exec(await master.client.info('commandstats'))?.[1] ?? 0);
const isWaiting = () =>
  eventually(async () =>
    expect(await master.client.info('clients')).toContain('blocked_clients:1'),
  );

it('resolves once the replica has the write, with one wait for many', async () => {
  const { write } = await instance();
  await write();
  await Promise.all(Array.from({ length: 50 }, write));
  expect(await replica.client.get('n')).toBe('51');
  expect(await waits()).toBeGreaterThan(1);
  expect(await waits()).toBeLessThan(20);
});

it('reports a replica that lags, and holds up no other command', async () => {
  const { redis, write } = await instance();
  replica.freeze();
  const first = write();
  await isWaiting();
  expect(await Promise.race([first, redis.run(INCREMENT, ['n'], [])])).toBe(2);
  expect(await first).toBe(1);
  expect(redis.status()).toMatchObject({ state: 'up', reason: expect.stringContaining('0 of 1') });
  expect([await write(), await waits()]).toEqual([3, 1]);
});

it('reports a server with no WAIT, and goes on', async () => {
  const { redis, write } = await instance();
  await master.client.call('ACL', 'SETUSER', 'default', '-wait');
  expect(await write()).toBe(1);
  expect(redis.status().reason).toContain('NOPERM');
});

it('does not confirm a write whose master died first', async () => {
  const { write } = await instance();
  replica.freeze();
  const outcome = write().catch((error) => error);
  await isWaiting();
  await master.kill();
  expect(await outcome).toMatchObject({ name: 'RedisUnavailableError', mayHaveRun: true });
});
