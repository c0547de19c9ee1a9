// Rate-limit decisions a second on Redis, among 10,000 clients.
import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { RedisServer } from '../../../test/support/redis-server.js';
import { compare, warmUp, type Row } from '../compare.js';
import { onRedis, type Opener } from '../limiter/limiters.js';
import { addresses, checkAnswers, decide, measureEach, ROOMY, using } from '../limiter/measure.js';

const COLD_START = fileURLToPath(new URL('../limiter/cold-start.js', import.meta.url));
const KEYS = addresses(10_000);
const ROUNDS = 7;
const RATE = { unit: 'decisions/s', better: 'higher' } as const;

function warm(server: RedisServer, callers: number, calls: number) {
  return async (open: Opener): Promise<number> => {
    await server.client.flushall();
    return using(open, ROOMY, async (limiter) => {
      const load = () => decide(limiter, KEYS, calls, callers);
      await warmUp(load);
      return load();
    });
  };
}

/** Each sample is a new process, so nothing is compiled beyond what its warm-up brings about. */
function cold(server: RedisServer) {
  return async (_open: Opener, name: string): Promise<number> => {
    await server.client.flushall();
    const { stdout } = await promisify(execFile)(process.execPath, [COLD_START, name, server.url]);
    return Number(stdout);
  };
}

export default async function* (): AsyncIterable<Row> {
  const server = await RedisServer.start();
  try {
    const openers = onRedis(server.url);
    await checkAnswers(openers);
    for (const { load, measure, target } of [
      { load: '100 callers', measure: warm(server, 100, 30_000), target: 2 },
      { load: '100 callers in a new process', measure: cold(server), target: 2 },
      { load: 'one caller', measure: warm(server, 1, 5000), target: 0.8 },
    ]) {
      const samples = await measureEach(openers, ROUNDS, measure);
      yield compare(samples, { ...RATE, case: `Decisions on Redis, ${load}`, target });
    }
  } finally {
    await server.stop();
  }
}
