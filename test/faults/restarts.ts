// Workers that start and stop, or crash, in the middle of a backlog of durable jobs.
import assert from 'node:assert/strict';
import { Queue } from 'bullmq';
import { send } from '../support/http-client.js';
import { startFixture, type Fixture } from '../support/process.js';
import { RedisServer } from '../support/redis-server.js';
import { eventually, sleep } from '../support/wait.js';
import { Random } from './random.js';

const HOOK_MS = 500;
const PATIENCE_MS = 60_000;

interface Scene {
  random: Random;
  /** The queue as BullMQ's own tools see it. */
  queue: Queue;
  accept(jobs: object[]): Promise<string[]>;
  startWorker(env?: Record<string, string>): Promise<Fixture>;
}

async function ended({ queue }: Scene, expected: { completed: number; failed: number }) {
  const counts = await eventually(async () => {
    const { completed, failed } = await queue.getJobCounts('completed', 'failed');
    assert.equal(completed + failed, expected.completed + expected.failed);
    return { completed, failed };
  }, PATIENCE_MS);
  assert.deepEqual(counts, expected);
}

/** Each worker's jobs need a pool that is slow to open and to close. */
function deploys(env: Record<string, string>) {
  return async (scene: Scene) => {
    const { queue, random } = scene;
    await scene.accept(Array.from({ length: 500 }, () => ({ runMs: 50 })));
    for (let deploy = 0; deploy < 2; deploy++) {
      const worker = await scene.startWorker({ HOOK_MS: `${HOOK_MS}`, ...env });
      await eventually(async () => assert((await queue.getActiveCount()) > 0, 'no job ran'));
      await sleep(random.between(0, 200));
      await worker.stop('SIGTERM');
      assert.equal(await queue.getActiveCount(), 0, 'jobs were left to stall');
    }
    await scene.startWorker();
    await ended(scene, { completed: 500, failed: 0 });
  };
}

async function poisonJob(scene: Scene) {
  const at = Math.floor(scene.random.between(0, 19));
  const ids = await scene.accept(
    Array.from({ length: 20 }, (_, n) => (n === at ? { runMs: 100, crash: true } : { runMs: 300 })),
  );
  for (let crash = 0; crash < 3; crash++) {
    const { child } = await scene.startWorker();
    await eventually(() => assert.equal(child.signalCode, 'SIGKILL'), PATIENCE_MS);
  }
  await scene.startWorker();
  await ended(scene, { completed: 19, failed: 1 });
  assert.equal(await scene.queue.getJobState(ids[at]), 'failed');
}

async function stage(strike: (scene: Scene) => Promise<void>, seed: string): Promise<void> {
  const server = await RedisServer.start();
  const connection = { host: '127.0.0.1', port: server.port };
  const queue = new Queue('jobs', { connection, prefix: 'faults' });
  const processes: Fixture[] = [];
  const start = async (worker: boolean, env: Record<string, string> = {}) => {
    const RESILIENCE = JSON.stringify({ redis: server.url, prefix: 'faults', storeTimeout: 5000 });
    const QUEUE = JSON.stringify({ worker, stallTimeout: 2000 });
    processes.push(await startFixture('durable-instance', { RESILIENCE, QUEUE, ...env }));
    return processes.at(-1);
  };
  const accept = async (jobs: object[]) => {
    const { ready } = await start(false, { SERVER: 'fastify' });
    const ids = [];
    for (const json of jobs)
      ids.push((await send(ready.url, 'POST', '/exports', { json })).body.jobId);
    return ids;
  };
  try {
    await strike({
      random: new Random(seed),
      queue,
      accept,
      startWorker: (env) => start(true, env),
    });
    assert.equal(processes.map((one) => one.output()).join(''), '');
  } finally {
    await Promise.all([queue.close(), ...processes.map((one) => one.stop())]);
    await server.stop();
  }
}

const STRIKES = {
  'slow-hooks': deploys({}),
  'nest-shutdown-hooks': deploys({ NEST_HOOKS: '1', SERVER: 'express' }),
  'poison-job': poisonJob,
};

export const RESTARTS = Object.fromEntries(
  Object.entries(STRIKES).map(([name, strike]) => [
    name,
    async (seed: string) => {
      const failure = await stage(strike, `${seed}/${name}`).catch((error) => error);
      console.log(failure ? `FAIL ${name}: ${failure.message}` : `pass ${name}`);
      return [!failure];
    },
  ]),
);
