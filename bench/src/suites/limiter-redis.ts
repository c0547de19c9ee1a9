import assert from 'node:assert/strict';
import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { RedisServer } from '../../../test/support/redis-server.js';
import { inRounds, type Row } from '../compare.js';
import { keysOf, passes, type Opener } from '../limiter/contender.js';
import { callAll, measureEach, ROOMY, warmUp, worstOf } from '../limiter/measure.js';
import { RLF } from '../limiter/memory-peers.js';
import { ALGORITHMS, ours } from '../limiter/ours.js';
import {
  measureLoad,
  moduleFor,
  onEmptyRedis,
  redisRow,
  type RedisSample,
} from '../limiter/redis-load.js';
import { rlfOnRedis, throttlerOnRedis } from '../limiter/redis-peers.js';

const ROUNDS = 3;
const COLD_START = fileURLToPath(new URL('../limiter/cold-start.js', import.meta.url));
const USUAL = {
  callers: 100,
  rules: 1,
  kind: 'addresses',
  count: 10_000,
  calls: 30_000,
  algorithms: ['sliding-window'],
  windowSeconds: ROOMY.windowSeconds,
  warmUpMs: 300,
  target: 3,
} as const;

const CASES = [
  { ...USUAL, algorithms: ALGORITHMS.filter((algorithm) => algorithm !== 'sliding-log') },
  { ...USUAL, algorithms: ['sliding-log'] },
  // Each hit is in a later slice of the window than its key's last, and an earlier one expires.
  { ...USUAL, windowSeconds: 1, warmUpMs: 1000 },
  { ...USUAL, kind: 'ids', count: 100_000, calls: 50_000 },
  { ...USUAL, rules: 3, calls: 10_000 },
  { ...USUAL, rules: 30, calls: 1000 },
  { ...USUAL, callers: 1, calls: 5000, warmUpMs: 800, target: 1 },
] as const;

async function* admitted(server: RedisServer): AsyncIterable<Row> {
  for (const { callers, rules, kind, count, calls, algorithms, target, ...time } of CASES) {
    const { windowSeconds, warmUpMs } = time;
    const keys = keysOf(kind, count);
    const openers: Record<string, Opener> = {
      [RLF]: onEmptyRedis(server, rlfOnRedis(server.url, rules)),
      throttler: onEmptyRedis(server, throttlerOnRedis(server.url, rules)),
    };
    const peers = Object.keys(openers);
    for (const algorithm of algorithms) {
      const open = ours({ algorithm, onStoreError: 'deny' }, moduleFor(server.url), rules);
      openers[algorithm] = onEmptyRedis(server, open);
    }
    const samples = await measureEach(
      openers,
      { ...ROOMY, windowSeconds },
      ROUNDS,
      async (contender) => {
        const load = () => callAll(contender, keys, calls, callers);
        await warmUp(load, warmUpMs);
        return measureLoad(server, calls, load);
      },
    );
    const clients = `${count.toLocaleString('en-US')} ${kind}${windowSeconds === 1 ? ' whose hits expire' : ''}`;
    const load = `${callers} at once, ${rules} a call, ${clients}`;
    const worst = (measure: keyof RedisSample, target: number): Row =>
      worstOf(
        algorithms.map((ours) =>
          redisRow(samples, measure, { case: `Redis, ${load}, ${ours}`, ours, peers, target }),
        ),
      );
    yield worst('perSecond', target);
    if (algorithms.length > 1) yield worst('redisCpuMicroseconds', 2);
  }
}

/** Each sample is a new process, so nothing is compiled beyond what its warm-up brings about. */
async function cold(server: RedisServer, rules: number): Promise<Row> {
  const sample = (name: string) => async () => {
    await server.client.flushall();
    const args = [COLD_START, name, server.url, `${rules}`];
    const { stdout } = await promisify(execFile)(process.execPath, args);
    return { perSecond: Number(stdout) } as RedisSample;
  };
  const peers = [RLF, 'throttler'];
  const contenders = ['ours', ...peers].map((name) => [name, sample(name)] as const);
  const samples = await inRounds(Object.fromEntries(contenders), 2);
  const name = `Redis, 100 at once, ${rules} a call, after 15,000 calls in a new process`;
  return redisRow(samples, 'perSecond', { case: name, target: 3, ours: 'ours', peers });
}

async function refused(server: RedisServer): Promise<Row> {
  const calls = 100_000;
  const openers = {
    [RLF]: onEmptyRedis(server, rlfOnRedis(server.url, 1, true)),
    ours: onEmptyRedis(server, ours({}, moduleFor(server.url))),
  };
  const rule = { limit: 5, windowSeconds: 600 };
  const samples = await measureEach(openers, rule, ROUNDS, async (contender) => {
    while (await passes(contender, '10.0.0.1'));
    const flood = async (): Promise<void> => {
      for (let call = 0; call < calls; call++) assert.ok(!(await passes(contender, '10.0.0.1')));
    };
    await warmUp(flood);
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
    for (const rules of [1, 3]) yield await cold(server, rules);
    yield await refused(server);
  } finally {
    await server.stop();
  }
}
