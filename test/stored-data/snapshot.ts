// Redis's data as JSON, and back. It shares no code with the package, whose format it pins.
import type { Redis } from 'ioredis';

export interface Snapshot {
  recordedAt: number;
  keys: Record<string, { type: string; expiresAt?: number; value: any }>;
}

/** A history for dashboards, and signs of life that lapse within seconds. */
const PASSING = /:(events|stalled-check|bw1:workers)$/;
const TIME = /(?<![\d.])\d{13}(?!\d)/g;

const QUOTA_FIELDS = ['expiresAt', 'amount', 'mark', 'blockedUntil', 'logged'];
const RANGE_AT = 40;
const GROUPS_AT = 48;

function doublesOf(bytes: Buffer): number[] {
  return Array.from({ length: bytes.length / 8 }, (_, index) => bytes.readDoubleLE(index * 8));
}

function bytesOf(doubles: number[]): Buffer {
  const bytes = Buffer.alloc(doubles.length * 8);
  doubles.forEach((double, index) => bytes.writeDoubleLE(double, index * 8));
  return bytes;
}

function readQuota(bytes: Buffer) {
  const head = doublesOf(bytes.subarray(0, RANGE_AT));
  const quota = Object.fromEntries(head.map((value, index) => [QUOTA_FIELDS[index], value]));
  if (bytes.length <= RANGE_AT) return quota;
  const [first, last] = [bytes.readUInt32LE(RANGE_AT), bytes.readUInt32LE(RANGE_AT + 4)];
  return { ...quota, first, last, groups: doublesOf(bytes.subarray(GROUPS_AT)) };
}

function writeQuota(quota: any): Buffer {
  const head = bytesOf(QUOTA_FIELDS.flatMap((field) => quota[field] ?? []));
  if (!quota.groups) return head;
  const range = Buffer.alloc(GROUPS_AT - RANGE_AT);
  range.writeUInt32LE(quota.last, range.writeUInt32LE(quota.first));
  return Buffer.concat([head, range, bytesOf(quota.groups)]);
}

interface Codec {
  read(redis: Redis, key: string): Promise<unknown>;
  write(redis: Redis, key: string, value: any): Promise<unknown>;
}

const CODECS: Record<string, Codec> = {
  quota: {
    read: async (redis, key) => readQuota(await redis.getBuffer(key)),
    write: (redis, key, value) => redis.set(key, writeQuota(value)),
  },
  string: {
    read: (redis, key) => redis.get(key),
    write: (redis, key, value) => redis.set(key, value),
  },
  hash: {
    read: (redis, key) => redis.hgetall(key),
    write: (redis, key, value) => redis.hset(key, value),
  },
  list: {
    read: (redis, key) => redis.lrange(key, 0, -1),
    write: (redis, key, value) => redis.rpush(key, ...value),
  },
  set: {
    read: async (redis, key) => (await redis.smembers(key)).sort(),
    write: (redis, key, value) => redis.sadd(key, ...value),
  },
  zset: {
    async read(redis, key) {
      const members = await redis.zrange(key, '0', '-1');
      return Promise.all(members.map(async (member) => [await redis.zscore(key, member), member]));
    },
    write: (redis, key, value) => redis.zadd(key, ...value.flat()),
  },
};

export async function takeSnapshot(redis: Redis): Promise<Snapshot> {
  const snapshot: Snapshot = { recordedAt: Date.now(), keys: {} };
  for (const key of (await redis.keys('*')).filter((key) => !PASSING.test(key)).sort()) {
    const type = key.includes(':rl1:') ? 'quota' : await redis.type(key);
    const ttl = await redis.pttl(key);
    const value = await CODECS[type].read(redis, key);
    snapshot.keys[key] = { type, ...(ttl > 0 && { expiresAt: Date.now() + ttl }), value };
  }
  return snapshot;
}

/** BullMQ scores a delayed job by its due time times this. */
const DELAY_SPAN = 0x1000;

/** Changes every epoch time in milliseconds, inside text too. */
export function mapTimes(snapshot: Snapshot, change: (time: number) => number): Snapshot {
  return JSON.parse(JSON.stringify(snapshot).replace(TIME, (time) => `${change(Number(time))}`));
}

/** Loads the data as if it had been recorded `ageMs` ago. */
export async function restore(redis: Redis, snapshot: Snapshot, ageMs = 0): Promise<void> {
  const shiftMs = Date.now() - ageMs - snapshot.recordedAt;
  const { keys } = mapTimes(snapshot, (time) => time + shiftMs);
  for (const [key, { type, expiresAt, value }] of Object.entries(keys)) {
    if (key.endsWith(':delayed')) for (const job of value) job[0] = +job[0] + shiftMs * DELAY_SPAN;
    await CODECS[type].write(redis, key, value);
    if (expiresAt) await redis.pexpireat(key, expiresAt);
  }
}
