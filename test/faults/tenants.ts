// 100 tenants' jobs through a rolling restart and a restart of Redis: once with all tenants healthy,
// and once with ten endpoints dead and ten quotas spent.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { QueueRegistry, RateLimiter, type QueueHandle } from 'nestjs-breakwater';
import { startFixture, type Fixture } from '../support/process.js';
import { RedisServer } from '../support/redis-server.js';
import { eventually, sleep } from '../support/wait.js';
import { Random } from './random.js';
import { openTenantApp, QUOTA } from './tenant-app.js';

const TENANTS = Array.from({ length: 100 }, (_, n) => `tenant-${n}`);
const ANSWER_MS = 20;
const BURSTS_APART_MS = 500;
/** Longer than `stallTimeout`. A worker that loses a reply then adds little to the outage itself. */
const OUTAGE_MS = 2500;

interface Sickness {
  dead: string[];
  spent: string[];
}

interface Job {
  tenant: string;
  /** No process was starting or stopping when it was sent. */
  isCalm: boolean;
  sentAt: number;
  jobId?: string;
  arrivedAt?: number;
}

/** Every tenant's endpoint. It notes when each job first arrives. */
async function startEndpoints(jobs: Job[], dead: Set<string>) {
  const server = createServer((request, response) => {
    const [, tenant, id] = request.url.split('/');
    jobs[id].arrivedAt ??= performance.now();
    setTimeout(() => response.writeHead(dead.has(tenant) ? 500 : 204).end(), ANSWER_MS);
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  return { server, url: `http://127.0.0.1:${(server.address() as AddressInfo).port}` };
}

/** Once the dead endpoints are back and the spent tenants have cancelled, every job must end. */
async function checkEndings(queue: QueueHandle, jobs: Job[], { dead, spent }: Sickness) {
  for (const { tenant, jobId } of jobs) if (spent.includes(tenant)) await queue.cancel(jobId);
  for (const { tenant, jobId } of jobs) {
    const allowed = spent.includes(tenant)
      ? ['cancelled', 'completed']
      : ['completed', ...(dead.includes(tenant) ? ['failed'] : [])];
    await eventually(async () => {
      const state = (await queue.job(jobId))?.state;
      assert(allowed.includes(state), `a job of ${tenant} is ${state}`);
    }, 30_000);
  }
  await eventually(async () => {
    const { depth, running } = await queue.stats();
    assert.deepEqual({ depth, running }, { depth: 0, running: 0 });
  });
}

async function play(sickness: Sickness, calmBursts: number, seed: string): Promise<Job[]> {
  const random = new Random(seed);
  const jobs: Job[] = [];
  const dead = new Set(sickness.dead);
  const redis = await RedisServer.start(['--appendonly', 'yes', '--appendfsync', 'always']);
  const endpoints = await startEndpoints(jobs, dead);
  const setup = { redis: redis.url, endpoints: endpoints.url };
  const producer = await openTenantApp({ ...setup, worker: false });
  const queue = producer.get(QueueRegistry).get('webhooks');
  const everStarted: Fixture[] = [];
  const startWorker = async () => {
    const INSTANCE = JSON.stringify({ ...setup, worker: true });
    everStarted.push(await startFixture('tenant-instance', { INSTANCE }));
  };

  const isServed = ({ tenant, jobId, arrivedAt }: Job) =>
    !jobId || arrivedAt || dead.has(tenant) || sickness.spent.includes(tenant);
  /** One job for each tenant. It ends when the healthy are served, so a slow machine gets no backlog. */
  const burst = async (isCalm: boolean) => {
    const pause = sleep(BURSTS_APART_MS);
    await Promise.allSettled(
      random.shuffle(TENANTS).map(async (tenant) => {
        const job: Job = { tenant, isCalm, sentAt: performance.now() };
        job.jobId = (await queue.enqueue({ tenant, id: jobs.push(job) - 1 })).jobId;
      }),
    );
    await eventually(
      () => assert(jobs.every(isServed), "a healthy tenant's job never ran"),
      30_000,
    );
    await pause;
  };
  const calm = async () => {
    for (let n = 0; n < calmBursts; n++) await burst(true);
  };
  const during = async (fault: () => Promise<unknown>) => {
    let isOver = false;
    const sending = async () => {
      while (!isOver) await burst(false);
    };
    await Promise.all([sending(), fault().finally(() => (isOver = true))]);
  };

  try {
    for (const tenant of sickness.spent) {
      await producer.get(RateLimiter).consume('quota', tenant, QUOTA);
    }
    await Promise.all([startWorker(), startWorker()]);
    await burst(false);
    await calm();
    await during(async () => {
      for (const old of everStarted.slice()) await startWorker().then(() => old.stop('SIGTERM'));
    });
    await during(async () => {
      const isUnderWay = () => jobs.slice(-TENANTS.length).some(({ arrivedAt }) => arrivedAt);
      await eventually(() => assert(isUnderWay()));
      await redis.kill();
      await sleep(OUTAGE_MS);
      await redis.launch();
      await eventually(() => queue.stats());
    });
    await calm();
    dead.clear();
    const accepted = jobs.filter(({ jobId }) => jobId);
    await checkEndings(queue, accepted, sickness);
    assert.equal(everStarted.map((worker) => worker.output()).join(''), '');
    return accepted;
  } finally {
    await Promise.all([producer.close(), ...everStarted.map((worker) => worker.stop())]);
    endpoints.server.close().closeAllConnections();
    await redis.stop();
  }
}

function p99WaitMs(jobs: Job[]): number {
  const waits = jobs.map(({ sentAt, arrivedAt }) => arrivedAt - sentAt).sort((a, b) => a - b);
  return Math.round(waits[Math.floor(waits.length * 0.99)]);
}

async function compare(seed: string, isShort: boolean): Promise<string> {
  const tenants = new Random(seed).shuffle(TENANTS);
  const sickness = { dead: tenants.slice(0, 10), spent: tenants.slice(10, 20) };
  const healthy = new Set(tenants.slice(20));
  const calmBursts = isShort ? 3 : 20;
  const runs = [
    await play({ dead: [], spent: [] }, calmBursts, seed),
    await play(sickness, calmBursts, seed),
  ].map((jobs) => jobs.filter(({ tenant }) => healthy.has(tenant)));

  // The outage sets the first figure, so the second is the one that would show a held slot.
  const figures = [
    ['in all', runs.map(p99WaitMs)],
    ['between the restarts', runs.map((jobs) => p99WaitMs(jobs.filter(({ isCalm }) => isCalm)))],
  ] as const;
  const words = figures.map(([when, [well, sick]]) => `${sick} ms against ${well} ms ${when}`);
  const summary = `the healthy tenants' p99 wait is ${words.join(', and ')}`;
  assert(
    figures.every(([, [well, sick]]) => sick <= 2 * well),
    summary,
  );
  return summary;
}

export async function strikeTenants(seed: string, isShort: boolean): Promise<boolean[]> {
  try {
    console.log(`pass sick-tenants: ${await compare(`${seed}/sick-tenants`, isShort)}`);
    return [true];
  } catch (error) {
    console.log(`FAIL sick-tenants: ${error.message}`);
    return [false];
  }
}
