import { readFileSync } from 'node:fs';
import { afterEach, beforeEach, expect, it } from '@jest/globals';
import { QueueRegistry } from 'nestjs-breakwater';
import { instance, loginLimit } from '../e2e/control/incident-app.js';
import { RedisServer } from '../support/redis-server.js';

const FIXTURE = readFileSync(new URL('ctl1.json', import.meta.url), 'utf8');
const KEY = 'shop:ctl1:{control}';
/** Milliseconds, or a version, which has three more digits. */
const TIME = /\b(\d{13})(\d{3})?\b/g;
const UUID = /[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}/g;

let server: RedisServer;
beforeEach(async () => void (server = await RedisServer.start()));
afterEach(() => server.stop());

const join = () => instance({ redis: server.url, prefix: 'shop', storeTimeout: '5s' });

async function load(ageMs: number) {
  const shiftMs = Date.now() - ageMs - JSON.parse(FIXTURE).recordedAt;
  const moved = FIXTURE.replace(TIME, (_time, ms, rest = '') => `${Number(ms) + shiftMs}${rest}`);
  const { changes, expiries, history } = JSON.parse(moved);
  await server.client.hset(`${KEY}:changes`, changes);
  for (const [key, time] of Object.entries<string>(expiries)) {
    await server.client.zadd(`${KEY}:expiries`, time, key);
  }
  await server.client.rpush(`${KEY}:history`, ...history);
  return join();
}

it('honours the recorded changes', async () => {
  const app = await load(0);
  expect([await app.limit(), app.circuit.state]).toEqual([9, 'open']);
  expect(await app.get(QueueRegistry).get('exports').stats()).toMatchObject({ paused: true });
  expect(await app.status('/open', { from: '127.0.1.9' })).toBe(429);
  expect(await app.status('/open', { from: '127.0.0.2' })).toBe(200);
  expect(await app.status('/account', { headers: { 'x-user': 'u-42' } })).toBe(429);
  expect(await app.control.history()).toHaveLength(7);
});

it('lets them lapse', async () => {
  const app = await load(2 * 3_600_000);
  expect([await app.limit(), app.circuit.state]).toEqual([3, 'open']);
  expect(await app.control.bans()).toMatchObject([{ address: '127.0.1.0/24' }]);
});

it('skips a change that it cannot read', async () => {
  await server.client.hset(`${KEY}:changes`, 'later', '1 {"action":"unheard-of"}');
  expect(await (await load(0)).limit()).toBe(9);
});

it('still writes the recorded format', async () => {
  const { control } = await join();
  await control.override(loginLimit(9), { by: 'on-call', reason: 'Sale' });
  await control.ban({ address: '127.0.1.0/24' }, { for: '1d' });
  await control.ban({ user: 'u-42' });
  await control.ban({ address: '127.0.0.2' });
  await control.unban({ address: '127.0.0.2' });
  await control.forceOpen('payments');
  await control.pause('exports');
  const scores = await server.client.zrange(`${KEY}:expiries`, 0, -1);
  const recording = {
    recordedAt: Date.now(),
    changes: await server.client.hgetall(`${KEY}:changes`),
    expiries: Object.fromEntries(
      await Promise.all(
        scores.map(async (key) => [key, await server.client.zscore(`${KEY}:expiries`, key)]),
      ),
    ),
    history: await server.client.lrange(`${KEY}:history`, 0, -1),
  };
  const shapeOf = (json: string) => JSON.parse(json.replace(UUID, 'id').replace(TIME, '1'));
  expect(shapeOf(JSON.stringify(recording))).toEqual(shapeOf(FIXTURE));
});
