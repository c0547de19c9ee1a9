import assert from 'node:assert/strict';
import { RedisServer } from '../../../test/support/redis-server.js';
import type { Row } from '../compare.js';
import { keysOf, passes, type Opener } from '../limiter/contender.js';
import { callAll, measureEach, ROOMY } from '../limiter/measure.js';
import { RLF } from '../limiter/memory-peers.js';
import { ALGORITHMS, ours } from '../limiter/ours.js';
import { measureLoad, onEmptyRedis, redisRow } from '../limiter/redis-load.js';
import { rlfOnRedis, throttlerOnRedis } from '../limiter/redis-peers.js';

const ROUNDS = 3;
const USUAL = {
  callers: 100,
  rules: 1,
  kind: 'addresses',
  count: 10_000,
  calls: 60_000,
  algorithms: ['sliding-window'],
  target: 2.5,
} as const;

const CASES = [
  { ...USUAL, algorithms: ALGORITHMS },
  { ...USUAL, kind: 'ids' },
  { ...USUAL, count: 100_000, calls: 100_000 },
  { ...USUAL, rules: 3, calls: 20_000, target: 3 },
  { ...USUAL, rules: 30, calls: 2000, target: 3 },
  { ...USUAL, callers: 1, calls: 10_000, target: 1 },
] as const;

/** A long timeout, so that a busy machine cannot turn Redis's decisions into local ones. */
const moduleFor = ({ url }: RedisServer) => ({ redis: url, prefix: 'b', storeTimeout: '10s' });

async function* admitted(server: RedisServer): AsyncIterable<Row> {
  for (const { callers, rules, kind, count, calls, algorithms, target } of CASES) {
    const keys = keysOf(kind, count);
    const openers: Record<string, Opener> = {
      [RLF]: onEmptyRedis(server, rlfOnRedis(server.url, rules)),
      throttler: onEmptyRedis(server, throttlerOnRedis(server.url, rules)),
    };
    const peers = Object.keys(openers);
    for (const algorithm of algorithms) {
      const open = ours({ algorithm, onStoreError: 'deny' }, moduleFor(server), rules);
      openers[algorithm] = onEmptyRedis(server, open);
    }
    const samples = await measureEach(openers, ROOMY, ROUNDS, async (contender) => {
      // The collection between rounds discards optimised code, for every contender.
      await callAll(contender, keys, calls, callers);
      return measureLoad(server, calls, () => callAll(contender, keys, calls, callers));
    });
    for (const algorithm of algorithms) {
      const load = `${callers} at once, ${rules} a call, ${count.toLocaleString('en-US')} ${kind}`;
      const row = { case: `Redis, ${algorithm} rules, ${load}`, ours: algorithm, peers };
      yield redisRow(samples, 'perSecond', { ...row, target });
      if (callers > 1) yield redisRow(samples, 'redisCpuMicroseconds', { ...row, target: 2 });
    }
  }
}

async function refused(server: RedisServer): Promise<Row> {
  const calls = 200_000;
  const openers = {
    [RLF]: onEmptyRedis(server, rlfOnRedis(server.url, 1, true)),
    ours: onEmptyRedis(server, ours({}, moduleFor(server))),
  };
  const rule = { limit: 5, windowSeconds: 600 };
  const samples = await measureEach(openers, rule, ROUNDS, async (contender) => {
    while (await passes(contender, '10.0.0.1'));
    const flood = async (): Promise<void> => {
      for (let call = 0; call < calls; call++) assert.ok(!(await passes(contender, '10.0.0.1')));
    };
    await flood();
    const sample = await measureLoad(server, calls, flood);
    assert.ok(sample.scriptCalls <= 10, 'a refused client reached Redis');
    return sample;
  });
  const row = { case: 'Redis, a flood from one refused client', target: 2 };
  return redisRow(samples, 'perSecond', { ...row, ours: 'ours', peers: [RLF] });
}

export default async function* (): AsyncIterable<Row> {
  const server = await RedisServer.start();
  try {
    yield* admitted(server);
    yield await refused(server);
  } finally {
    await server.stop();
  }
}
