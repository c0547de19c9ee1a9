// Pins the two formats that calendar windows and waiting add. The fixture never changes.
import { readFileSync } from 'node:fs';
import { afterAll, beforeAll, beforeEach, expect, it } from '@jest/globals';
import { connect, fleetRig } from '../support/limiter-rig.js';
import { RedisServer } from '../support/redis-server.js';

const fixture = JSON.parse(readFileSync('test/stored-data/cal1-line1.json', 'utf8'));
const POLICIES = {
  plan: { limit: 100, window: { calendar: 'month', timeZone: 'Europe/Paris' } },
  provider: { limit: 2, window: '10s', wait: '1m' },
};

let server: RedisServer;
beforeAll(async () => void (server = await RedisServer.start()));
beforeEach(() => server.client.flushall());
afterAll(() => server.stop());

const bytesOf = (doubles: number[]) => Buffer.from(Float64Array.from(doubles).buffer);
const doublesOf = (bytes: Buffer) => [...new Float64Array(Uint8Array.from(bytes).buffer)];
const rig = async () =>
  fleetRig(POLICIES, (await connect(server.url)).redis, { date: new Date(fixture.recordedAt) });

it('writes what the fixture holds', async () => {
  const { limiter, start, advance, prefix } = await rig();
  await limiter.consume('plan', '203.0.113.7', 40);
  for (const cost of [2, 1, 1]) start([['provider', '*', cost]]);
  await advance(0);
  const { plan, line } = fixture;
  expect(doublesOf(await server.client.getBuffer(prefix + plan.key))).toEqual(plan.value);
  const members = await server.client.zrangeBuffer(prefix + line.key, '0', '-1');
  expect(members.map(doublesOf)).toEqual(line.members);
  expect(await server.client.zscore(prefix + line.key, members[0])).toBe(`${line.members[0][2]}`);
});

it('reads it', async () => {
  const { limiter, start, advance, prefix } = await rig();
  const { plan, line } = fixture;
  await server.client.set(prefix + plan.key, bytesOf(plan.value));
  for (const member of line.members)
    await server.client.zadd(prefix + line.key, member[2], bytesOf(member));
  for (const { key } of [plan, line])
    await server.client.hset('expiries', prefix + key, plan.value[0]);
  expect(await limiter.peek('plan', '203.0.113.7')).toMatchObject({
    used: 40,
    resetMs: 39_600_000,
  });
  const call = start([['provider', '*']]);
  await advance(0);
  expect([call, await server.client.zcard(prefix + line.key)]).toEqual([
    { cancel: call.cancel },
    3,
  ]);
});
