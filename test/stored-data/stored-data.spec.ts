import { readFileSync } from 'node:fs';
import { afterAll, afterEach, beforeAll, describe, expect, it } from '@jest/globals';
import { RedisServer } from '../support/redis-server.js';
import { eventually } from '../support/wait.js';
import { idOf, record } from './recording.js';
import { ALGORITHMS, openShop, RICH_ARGUMENTS, type OpenShop } from './shop.js';
import { mapTimes, restore, type Snapshot } from './snapshot.js';

/** Oldest first. A new format adds a file, and no file is ever changed. */
const FORMATS = ['v1.json'];
const HOUR = 3_600_000;

const snapshotOf = (file: string): Snapshot =>
  JSON.parse(readFileSync(new URL(file, import.meta.url), 'utf8'));

let server: RedisServer;
let shop: OpenShop | undefined;

beforeAll(async () => {
  server = await RedisServer.start();
});
afterEach(async () => {
  await shop?.close();
  shop = undefined;
  await server.client.flushall();
});
afterAll(() => server.stop());

describe.each(FORMATS)('the data in %s', (file) => {
  async function load({ worker = false, ageMs = 0 } = {}) {
    await restore(server.client, snapshotOf(file), ageMs);
    return (shop = await openShop(server.url, { worker }));
  }
  const job = (queue: string, name: string) => shop.queues.get(queue).job(idOf(name));

  it.each(ALGORITHMS)('keeps the use and the block of a %s', async (policy) => {
    const { limiter } = await load();
    const used = await limiter.peek(policy, '203.0.113.7');
    expect(used).toMatchObject({ allowed: true, remaining: 6 });
    expect(used.resetMs / HOUR).toBeCloseTo(policy.endsWith('bucket') ? 1 : 10, 1);
    expect(await limiter.consume(policy, '203.0.113.7', 7)).toMatchObject({ allowed: false });

    const blocked = await limiter.consume(policy, 'mallory');
    expect(blocked.allowed).toBe(false);
    expect(blocked.retryAfterMs / HOUR).toBeCloseTo(20, 1);
  });

  it.each(ALGORITHMS)('gives the permits of a %s back before its block ends', async (policy) => {
    const { limiter } = await load({ ageMs: 11 * HOUR });
    expect(await limiter.peek(policy, '203.0.113.7')).toMatchObject({ remaining: 10 });
    expect((await limiter.peek(policy, 'mallory')).retryAfterMs / HOUR).toBeCloseTo(9, 1);
  });

  it('keeps each entry of a log', async () => {
    const { limiter } = await load();
    expect(await limiter.peek('sliding-log', 'alice')).toMatchObject({ remaining: 4 });
    expect(await limiter.refund('sliding-log', 'alice', 5)).toMatchObject({ remaining: 9 });
  });

  it('finds an IPv6 network, and a policy that has no name', async () => {
    const { limiter, service } = await load();
    expect(await limiter.peek('sliding-window', '2001:db8::2')).toMatchObject({ remaining: 6 });
    await expect(service.unnamed()).rejects.toMatchObject({ code: 'rate_limited' });
  });

  it('counts earlier failures towards a block', async () => {
    const { limiter, service } = await load();
    await expect(service.failToLogIn()).rejects.toThrow('Wrong password');
    await eventually(async () => {
      expect((await limiter.peek('logins', 'anyone')).retryAfterMs / HOUR).toBeCloseTo(20, 1);
    });
  });

  it.each([
    [0, 'open'],
    [2.5, 'half-open'],
  ])('starts circuits as the fleet left them %d hours ago', async (hours, state) => {
    const { circuits } = await load({ ageMs: hours * HOUR });
    expect(circuits.get('tripped').state).toBe(state);
    expect(circuits.get('hosts', 'down.example').state).toBe(state);
    expect(circuits.get('hosts', 'up.example').state).toBe('closed');
    expect(circuits.get('mended').state).toBe('closed');
    await expect(circuits.get('forced').execute(() => 1)).rejects.toMatchObject({
      code: 'circuit_open',
    });
  });

  it('shows how finished jobs ended', async () => {
    await load();
    expect(await job('plain', 'completed')).toEqual({
      state: 'completed',
      attempts: 1,
      result: [{ order: 1 }],
    });
    expect(await job('plain', 'completedRich')).toEqual({
      state: 'completed',
      attempts: 1,
      result: RICH_ARGUMENTS,
    });
    expect(await job('plain', 'failed')).toMatchObject({
      state: 'failed',
      error: { name: 'ConflictException', message: 'Sold out', status: 409 },
    });
    expect(await job('ranked', 'dropped')).toMatchObject({ state: 'dropped' });
  });

  it('counts waiting jobs against the depth, and knows which gives way', async () => {
    const { queues, service } = await load();
    expect(await job('plain', 'waiting')).toEqual({ state: 'waiting', attempts: 0 });
    expect(await queues.get('plain').stats()).toMatchObject({ depth: 2 });
    expect(await queues.get('fair').stats()).toMatchObject({ depth: 2, deferred: 1 });
    await expect(service.ranked('low')).rejects.toMatchObject({ code: 'queue_full' });
    await service.ranked('high');
    expect(await job('ranked', 'normal')).toMatchObject({ state: 'dropped' });
  });

  it('runs waiting jobs in their order, with their arguments', async () => {
    const { runs } = await load({ worker: true });
    await eventually(async () => {
      expect(runs).toEqual({
        plain: [[{ order: 2 }], RICH_ARGUMENTS],
        ranked: ['critical', 'high', 'normal'],
        fair: ['acme', 'globex', 'acme'],
      });
      expect(await job('plain', 'waitingRich')).toMatchObject({ state: 'completed' });
    });
    expect(Object.keys(runs.plain[1][3])).toContain('none');
  });

  it('expires waiting jobs and forgets finished ones on time', async () => {
    await load({ ageMs: 3 * HOUR });
    expect(await job('plain', 'waiting')).toMatchObject({ state: 'expired' });
    expect(await job('plain', 'completed')).toBeUndefined();
  });
});

/** What two recordings of one format have in common: times to the hour, and no measurements. */
function formatOf(snapshot: Snapshot) {
  const { keys } = mapTimes(snapshot, (time) => Math.round((time - snapshot.recordedAt) / HOUR));
  const ours = Object.entries(keys).filter(
    ([key, { value }]) => !/:(meta|marker|pc)$/.test(key) && !value.meanRunMs,
  );
  return Object.fromEntries(ours.map(([key, stored]) => [key, comparable(key, stored)]));
}

/** Redis orders members whose times tie by their random ids, so a sorted set is compared by member. */
function comparable(key: string, stored: Snapshot['keys'][string]): object {
  if (stored.type !== 'zset') return withParsedFields(stored);
  const scores = Object.fromEntries(stored.value.map(([score, member]) => [member, score]));
  const isEndings = /:(completed|failed)$/.test(key);
  return isEndings ? Object.keys(scores).sort() : { ...stored, value: scores };
}

/**
 * Lua writes a JSON object's fields in no fixed order. An error's verdict is optional, and so is
 * the tenant in a job's data, which later1.json records.
 */
function withParsedFields(stored: object): object {
  return JSON.parse(JSON.stringify(stored), (_name, value) =>
    typeof value === 'string' && value.startsWith('{')
      ? JSON.parse(value, (name, field) => (/^(verdict|tenant)$/.test(name) ? undefined : field))
      : value,
  );
}

it('still writes the newest format', async () => {
  expect(formatOf(await record(server))).toEqual(formatOf(snapshotOf(FORMATS.at(-1))));
});
