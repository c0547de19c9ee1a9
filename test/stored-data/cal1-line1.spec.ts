// Pins the formats of calendar windows and of waiting. The fixtures never change.
import { readFileSync } from 'node:fs';
import { afterAll, beforeAll, beforeEach, expect, it } from '@jest/globals';
import { connect, fleetRig } from '../support/limiter-rig.js';
import { RedisServer } from '../support/redis-server.js';

const fixture = JSON.parse(readFileSync('test/stored-data/cal1-line1.json', 'utf8'));
const NEWEST = readFileSync('test/stored-data/fleet1.json', 'utf8');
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

it('writes what the newest fixtures hold', async () => {
  const { limiter, limits, charge, start, advance, prefix } = await rig();
  const { client } = server;
  const { id } = (limits as any).store.presence;
  const { fleet, line, advice, receipt } = JSON.parse(NEWEST.replaceAll('<instance>', id));
  await limiter.consume('plan', '203.0.113.7', 40);
  start([['provider', '*', 2]]);
  await advance(0);
  for (const priority of ['normal', 'critical']) start([['provider', '*']], { priority });
  await advance(0);
  const members = await client.zrangeBuffer(prefix + line.key, '0', '-1');
  const placeOf = (member: Buffer) => [
    ...doublesOf(member.subarray(0, 24)),
    `${member.subarray(24)}`,
  ];
  expect(members.map(placeOf)).toEqual(line.members);
  expect(await client.zscore(prefix + line.key, members[0])).toBe(`${line.members[0][2]}`);
  limits.pause([charge('provider', '*')], 5000);
  await advance(0);
  const { plan } = fixture;
  for (const { key, value } of [plan, advice]) {
    expect(doublesOf(await client.getBuffer(prefix + key))).toEqual(value);
  }
  expect(await client.hgetall(prefix + fleet.key)).toEqual({ [fleet.field]: fleet.value });
  expect(await client.get(prefix + receipt)).toBe('');
});

it('keeps a count of 0.2.0 when its rule is given an anchor', async () => {
  const { plan } = fixture;
  const window = { ...POLICIES.plan.window, anchor: '2026-06-15' };
  const { redis } = await connect(server.url);
  const date = new Date(fixture.recordedAt);
  const { limiter, prefix, clock } = fleetRig({ plan: { limit: 100, window } }, redis, { date });
  await server.client.set(prefix + plan.key, bytesOf(plan.value));
  await server.client.hset('expiries', prefix + plan.key, plan.value[0]);
  const consume = () => limiter.consume('plan', '203.0.113.7', 5);
  expect(await consume()).toMatchObject({ used: 45, resetMs: 39_600_000 });
  clock.advanceSync(39_600_000);
  expect(await consume()).toMatchObject({ used: 5, resetMs: 14 * 86_400_000 });
});

it('reads the quota and the line of 0.2.0', async () => {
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
