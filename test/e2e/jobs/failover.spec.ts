import { expect, it } from '@jest/globals';
import slotOf from 'cluster-key-slot';
import { Cluster } from 'ioredis';
import type { RedisTarget } from 'nestjs-breakwater';
import { bootJobs, untilJob } from '../../support/durable-rig.js';
import { RedisCluster } from '../../support/redis-cluster.js';
import { RedisSentinel } from '../../support/redis-sentinel.js';
import type { RedisServer } from '../../support/redis-server.js';
import { deferred, eventually, sleep } from '../../support/wait.js';

/** Its keys are on the Cluster's first master, which has the replica. */
const name = ['a', 'b', 'c', 'd'].find((candidate) => slotOf(candidate) <= 5460);

async function survivesFailover(
  redis: RedisTarget,
  master: RedisServer,
  replica: RedisServer,
  fault: string,
) {
  const gate = deferred();
  const options = { name, concurrency: 1, fairBy: () => 'tenant' };
  const worker = await bootJobs({ redis, prefix: 'shop' }, options, (input) =>
    gate.promise.then(() => input),
  );
  const { call, queue, close } = await bootJobs(
    { redis, prefix: 'shop' },
    { ...options, worker: false },
  );
  const jobs = [await queue.enqueue(0), await queue.enqueue(1)];
  await eventually(async () => expect((await queue.stats()).running).toBe(1));

  // The replica is late with the last job, whose id must not be given out until it has that.
  replica.freeze();
  const accepting = queue.enqueue(2);
  const early = await Promise.race([accepting, sleep(200)]).finally(() => replica.thaw());
  expect(early).toBeUndefined();
  jobs.push(await accepting);

  await master[fault]();
  gate.resolve();
  for (const [result, { jobId }] of jobs.entries()) {
    await eventually(
      async () => expect(await queue.job(jobId)).toMatchObject({ state: 'completed', result }),
      40_000,
    );
  }
  await eventually(async () => expect(await call('after')).toBe('after'), 20_000);
  await Promise.all([close(), worker.close()]);
}

it.each(['kill', 'freeze'])(
  'goes on after a Sentinel failover (%s)',
  async (fault) => {
    const group = await RedisSentinel.start();
    await survivesFailover(group.options, group.master, group.replica, fault).finally(() =>
      group.stop(),
    );
  },
  90_000,
);

it.each(['kill', 'freeze'])(
  'goes on after a Cluster failover (%s)',
  async (fault) => {
    const cluster = await RedisCluster.start();
    const client = new Cluster(cluster.nodes, { lazyConnect: true });
    await survivesFailover(client, cluster.masters[0], cluster.replica, fault).finally(() =>
      cluster.stop(),
    );
  },
  90_000,
);

it('runs jobs on a Cluster that is given as one URL, also if it was down at boot', async () => {
  const cluster = await RedisCluster.start();
  const resilience = { redis: cluster.masters[1].url, prefix: 'shop' };
  const options = { name, idempotencyKey: (input) => input, priority: 'high' } as const;
  try {
    cluster.masters[1].freeze();
    const late = await bootJobs(resilience, options).finally(() => cluster.masters[1].thaw());
    const { call, queue, close } = await bootJobs(resilience, { ...options, worker: false });
    await eventually(async () => expect(await call('awaited')).toBe('awaited'), 30_000);
    const job = await queue.enqueue('once');
    await untilJob(late.queue, job, { state: 'completed', result: 'once' });
    expect(await late.queue.enqueue('once')).toEqual(job);
    await Promise.all([close(), late.close()]);
  } finally {
    await cluster.stop();
  }
}, 90_000);
