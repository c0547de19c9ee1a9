import { fork } from 'node:child_process';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { ConnectionPool } from './connection-pool.js';
import { DEADLINE_MS, POOL_SIZE, type Handler, type Protection } from './scenario.js';

/** A request sent later than this after its planned moment means that the generator fell behind. */
export const PUNCTUAL_MS = 10;
const PEAK_RUN_MS = 3000;

export interface Run {
  /** Answers within the deadline in each second after the warm-up. */
  goodputs: number[];
  /** The share of the planned requests that were sent punctually. */
  punctual: number;
}

export interface Load {
  perSecond: number;
  warmUpSeconds: number;
  seconds: number;
}

/** Gives `use` a new server in its own process, so that no backlog reaches the next run. */
async function withServer<T>(
  protection: Protection,
  handler: Handler,
  use: (pool: ConnectionPool) => Promise<T>,
): Promise<T> {
  const server = fork(new URL('server.js', import.meta.url), [protection, handler]);
  const exited = once(server, 'exit');
  const failed = exited.then(() => Promise.reject(new Error(`The ${protection} server ended.`)));
  const [port] = (await Promise.race([once(server, 'message'), failed])) as [number];
  const pool = new ConnectionPool(port);
  try {
    return await Promise.race([use(pool), failed]);
  } finally {
    server.kill('SIGKILL');
    await exited;
    pool.close();
  }
}

/** The most answers a second that the unprotected server gives, to callers who keep it just full. */
export function measurePeak(handler: Handler): Promise<number> {
  return withServer('unprotected', handler, async (pool) => {
    await pool.request();
    const startedAt = performance.now();
    let answers = 0;
    const caller = async (): Promise<void> => {
      while (performance.now() - startedAt < PEAK_RUN_MS) {
        if ((await pool.request()) === 'answered') answers++;
      }
    };
    await Promise.all(Array.from({ length: 2 * POOL_SIZE }, caller));
    return (1000 * answers) / (performance.now() - startedAt);
  });
}

/** Poisson arrivals from a fixed seed, so that every run meets the same ones. */
function* arrivals(perSecond: number, forMs: number): Iterable<number> {
  let state = 20_251;
  for (let at = 0; at < forMs;) {
    yield at;
    state = (state * 48_271) % 2_147_483_647;
    at -= (1000 / perSecond) * Math.log(state / 2_147_483_647);
  }
}

/** Open-loop load: requests go out on schedule, whatever became of the earlier ones. */
export function offerLoad(handler: Handler, load: Load): Promise<Run> {
  const { perSecond, warmUpSeconds, seconds } = load;
  return withServer('protected', handler, async (pool) => {
    await pool.open((1.1 * perSecond * DEADLINE_MS) / 1000);
    await pool.request();
    // Or the sockets of earlier runs would be collected during this one, and delay its requests.
    globalThis.gc?.();
    const goodputs = Array<number>(seconds).fill(0);
    const requests: Promise<void>[] = [];
    let punctual = 0;

    const startedAt = performance.now();
    const now = (): number => performance.now() - startedAt;
    const send = async (dueAt: number): Promise<void> => {
      if ((await pool.request()) !== 'answered' || now() - dueAt > DEADLINE_MS) return;
      const second = Math.floor(now() / 1000) - warmUpSeconds;
      if (goodputs[second] !== undefined) goodputs[second]++;
    };
    for (const dueAt of arrivals(perSecond, 1000 * (warmUpSeconds + seconds))) {
      while (now() < dueAt) await sleep(1);
      if (now() - dueAt <= PUNCTUAL_MS) punctual++;
      requests.push(send(dueAt));
    }
    // Later answers would not count, so those still open are left to their deadlines.
    await Promise.race([Promise.all(requests), sleep(20)]);

    return { goodputs, punctual: punctual / requests.length };
  });
}
