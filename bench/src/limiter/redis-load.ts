import type { RedisServer } from '../../../test/support/redis-server.js';
import { compare, type Row } from '../compare.js';
import type { Opener } from './contender.js';

export interface RedisSample {
  perSecond: number;
  redisCpuMicroseconds: number;
}

/** A long timeout, so that a busy machine cannot turn Redis's decisions into local ones. */
export const moduleFor = (url: string) => ({ redis: url, prefix: 'b', storeTimeout: '10s' });

/** Gives each contender an empty Redis. */
export function onEmptyRedis(server: RedisServer, open: Opener): Opener {
  return async (rule) => {
    await server.client.flushall();
    return open(rule);
  };
}

async function redisCounters(server: RedisServer) {
  const info = await server.client.info('everything');
  const read = (pattern: RegExp): number => Number(pattern.exec(info)?.[1] ?? 0);
  return {
    cpuSeconds: read(/used_cpu_sys:([\d.]+)/) + read(/used_cpu_user:([\d.]+)/),
    scriptCalls: read(/cmdstat_evalsha:calls=(\d+)/) + read(/cmdstat_eval:calls=(\d+)/),
  };
}

export async function measureLoad(
  server: RedisServer,
  calls: number,
  load: () => Promise<void>,
): Promise<RedisSample & { scriptCalls: number }> {
  const before = await redisCounters(server);
  const startedAt = performance.now();
  await load();
  const seconds = (performance.now() - startedAt) / 1000;
  const after = await redisCounters(server);
  return {
    perSecond: calls / seconds,
    redisCpuMicroseconds: ((after.cpuSeconds - before.cpuSeconds) * 1e6) / calls,
    scriptCalls: after.scriptCalls - before.scriptCalls,
  };
}

const MEASURES = {
  perSecond: { suffix: '', unit: 'decisions/s', better: 'higher' },
  redisCpuMicroseconds: { suffix: ': Redis CPU', unit: 'µs', better: 'lower' },
} as const;

export function redisRow(
  samples: Record<string, RedisSample[]>,
  measure: keyof RedisSample,
  row: { case: string; target: number; ours: string; peers: string[] },
): Row {
  const { suffix, ...scale } = MEASURES[measure];
  const values = Object.entries(samples).map(
    ([name, all]) => [name, all.map((one) => one[measure])] as const,
  );
  return compare(Object.fromEntries(values), { ...row, ...scale, case: row.case + suffix });
}
