import { expect, it } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import { Cron, ScheduleModule, SchedulerRegistry } from '@nestjs/schedule';
import { Test } from '@nestjs/testing';
import { Backpressure, QueueRegistry, RateLimit, ResilienceModule } from 'nestjs-breakwater';
import { ResilienceTestingModule } from 'nestjs-breakwater/testing';
import { bootApp } from '../../support/app.js';
import { untilJob, useJobsRedis } from '../../support/durable-rig.js';
import { eventually } from '../../support/wait.js';

const redis = useJobsRedis();
const queues = { jobs: { durable: true } };

it("a process without the worker's class adds a job, which another runs", async () => {
  const api = await bootApp({ resilience: { ...redis.resilience, queues } });
  const queue = api.get(QueueRegistry).get('jobs');
  const job = await queue.enqueue({ month: 'May' });
  await redis.boot();
  await untilJob(queue, job, { state: 'completed', result: { month: 'May' } });
});

it.each(['Redis', 'no Redis'])(
  "a test with %s that overrides the worker's class adds a job",
  async (store) => {
    @Injectable()
    class Worker {
      @Backpressure('jobs') async run() {}
    }
    const options = { ...(store === 'Redis' && redis.resilience), queues };
    const app = await Test.createTestingModule({
      imports: [ResilienceModule.forRoot(options), ResilienceTestingModule.forRoot()],
      providers: [Worker],
    })
      .overrideProvider(Worker)
      .useValue({})
      .compile();
    await app.init();
    const queue = app.get(QueueRegistry).get('jobs');
    const { jobId } = await queue.enqueue();
    expect(await queue.job(jobId)).toEqual({ state: 'waiting', attempts: 0 });
    await app.close();
  },
);

it('a queue in memory with no method refuses a job, which nothing could run', async () => {
  const app = await bootApp({ resilience: { queues: { jobs: { durable: false } } } });
  await expect(app.get(QueueRegistry).get('jobs').enqueue()).rejects.toThrow(/no method has/);
});

it.each(['add', 'limit'])(
  'a cron run that meets an absent Redis at its %s goes on when Redis returns',
  async (step) => {
    const done = [];
    @Injectable()
    class Nightly {
      constructor(private readonly registry: QueueRegistry) {}

      @Cron('0 0 1 1 *', { name: 'nightly' })
      async tick() {
        if (step === 'limit') await this.limited();
        await this.registry.get('jobs').enqueue('report');
      }

      @RateLimit({ name: 'strict', limit: 10, window: '1m', onStoreError: 'deny' })
      async limited() {}
    }
    const setup = { imports: [ScheduleModule.forRoot()], providers: [Nightly] };
    const app = await redis.boot({}, (input) => done.push(input), setup);
    await redis.server.kill();
    await eventually(() => expect(app.eventsOf('store')).toHaveLength(1));
    void app.get(SchedulerRegistry).getCronJob('nightly').fireOnTick();
    await redis.server.launch();
    await eventually(() => expect(done).toEqual(['report']));
  },
);

it('a job whose slot 0.3.0 had lent still runs, and the loan ends', async () => {
  const producer = await redis.boot({ worker: false, concurrency: 1 });
  const job = await producer.queue.enqueue('lent');
  // As a worker of 0.3.0 leaves it when it is killed: active with no lock, and one more slot allowed.
  const { client } = redis.server;
  const base = `${redis.resilience.prefix}:jobs:`;
  await client.rpoplpush(`${base}wait`, `${base}active`);
  await client.sadd(`${base}bw1:lent`, job.jobId);
  await client.hset(`${base}meta`, 'concurrency', 2);
  const { queue } = await redis.boot({ concurrency: 1, stallTimeout: 500 });
  await untilJob(queue, job, { state: 'completed', result: 'lent' });
  expect([
    await client.exists(`${base}bw1:lent`),
    await client.hget(`${base}meta`, 'concurrency'),
  ]).toEqual([0, '1']);
});
