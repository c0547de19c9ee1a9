import type { Job, Worker } from 'bullmq';
import { ignore } from '../../core/promises.js';
import type { RedisConnection } from '../../redis/redis-connection.js';
import { RedisScript } from '../../redis/redis-script.js';
import { newJobId } from '../job.js';
import { nextJobIn } from './bullmq-internals.js';
import { JobStore, type JobStatus, type JobTraits } from './job-store.js';
import type { QueueScripts } from './lua/scripts.js';

interface Backend {
  readonly redis: RedisConnection;
  readonly load: () => Promise<{ bullmq: { Job: typeof Job }; scripts: QueueScripts }>;
  openWorker(name: string, options: object): Promise<Worker>;
}

const LIMITS = {
  ...{ concurrency: 1, maxDepth: 3, maxDeferred: 0, dropOldest: false },
  ...{ attempts: 1, keepMs: 60_000, keepCount: 10 },
};

/** Redis says these in the middle of a script too. */
const REFUSAL = /NOPERM|ACL|can't run|can't access|can't publish|OOM|READONLY|MISCONF|NOREPLICAS/;

/** What is left of a queue whose jobs have all been forgotten. */
const DELETE_QUEUE = new RedisScript(`
for _, name in ipairs({ 'meta', 'id', 'pc', 'marker', 'events', 'bw1:state' }) do redis.call('DEL', KEYS[1] .. name) end`);

/** What the installed BullMQ did, where our scripts need something else. */
class Mismatch extends Error {}

/** Why a trial failed, if the cause is BullMQ. An outage or a refusal by Redis says nothing of it. */
export function mismatchIn(error: unknown): string | undefined {
  const { message, name, code } = error as Error & { code?: unknown };
  const isOfLua = /user_script|compiling script|WRONGTYPE/.test(message) && !REFUSAL.test(message);
  // A numeric code is the answer of one of BullMQ's scripts.
  const isOfBullMq = name === 'TypeError' || typeof code === 'number';
  return error instanceof Mismatch || isOfLua || isOfBullMq ? message : undefined;
}

function expect(what: string, actual: unknown, expected: unknown): void {
  if (JSON.stringify(actual) !== JSON.stringify(expected)) throw new Mismatch(what);
}

/**
 * Takes a plain, a prioritized and a delayed job through their lives on a queue of their own, with
 * our scripts and BullMQ's worker in turn. It rejects if they do not work together.
 */
export async function tryOutBullMq(backend: Backend): Promise<undefined> {
  const { redis, load } = backend;
  const listener = { retired: ignore, due: ignore };
  const store = new JobStore(redis, load, `trial-${newJobId()}`, LIMITS, listener);
  const worker = await backend.openWorker(store.address.name, {});
  const ids = [newJobId(), newJobId(), newJobId()] as const;
  const [plain, prioritized, delayed] = ids;
  const add = (id: string, traits: Partial<JobTraits>) => {
    const all = JSON.stringify({ name: 'trial', rank: 3, ...traits });
    return store.add([{ id, payload: JSON.stringify({ id }), traits: all }], false);
  };
  const lookUp = async (field: keyof JobStatus) =>
    (await store.lookUp(ids)).map((status) => status[field]);

  await add(plain, {});
  worker.on('error', ignore);
  const first = (await worker.getNextJob(plain, { block: false })) as Job | undefined;
  expect('a worker does not get the job that was added', first?.data, { id: plain });
  await add(prioritized, { rank: 1 });
  await add(delayed, { delayMs: 60_000 });
  expect('waiting jobs are not counted', [store.figures.depth, store.figures.delayed], [2, 1]);
  expect('a running job is not seen', await lookUp('state'), ['running', 'stranded', 'stranded']);

  const reply: unknown = await first?.moveToCompleted('done', plain, true);
  const second = nextJobIn(reply, worker, (await load()).bullmq.Job);
  expect('a worker does not get a prioritized job', second?.data, { id: prioritized });
  await second?.moveToFailed(new Error('no'), plain, false);
  await store.withdraw([[delayed, 'cancelled']]);
  expect('results are not found', await lookUp('text'), ['"done"', 'no', 'cancelled']);
  expect('attempts are not counted', await lookUp('attempts'), [1, 1, 0]);

  store.setLimits({ ...LIMITS, keepCount: 0 });
  expect('finished jobs stay', await lookUp('state'), ['missing', 'missing', 'missing']);
  await store.upkeep();
  await redis.run(DELETE_QUEUE, [store.address.base], [], store.timeoutMs);
}
