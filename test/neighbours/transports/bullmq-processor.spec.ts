import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { BullModule, getQueueToken, Processor, WorkerHost } from '@nestjs/bullmq';
import { Injectable } from '@nestjs/common';
import type { Queue } from 'bullmq';
import { CircuitBreaker, CircuitRegistry, RateLimit } from 'nestjs-breakwater';
import { bootApp } from '../../support/app.js';
import { RedisServer } from '../../support/redis-server.js';
import { eventually } from '../../support/wait.js';

const NUMBERS = Array.from({ length: 20 }, (_, index) => index);
const none: MethodDecorator = () => {};

let redis: RedisServer;
beforeAll(async () => {
  redis = await RedisServer.start();
});
afterAll(() => redis.stop());

async function boot({ onProcessor = none, onProvider = none }) {
  const name = randomUUID();
  const handled = [];
  @Injectable()
  class Mailer {
    @onProvider async send(id: number) {
      handled.push(id);
    }
  }
  @Processor(name, { concurrency: 10 })
  class Mails extends WorkerHost {
    constructor(private readonly mailer: Mailer) {
      super();
    }
    @onProcessor async process(job: any) {
      await this.mailer.send(job.data.id);
    }
  }
  const connection = { host: '127.0.0.1', port: Number(new URL(redis.url).port) };
  const app = await bootApp({
    imports: [BullModule.forRoot({ connection }), BullModule.registerQueue({ name })],
    providers: [Mailer, Mails],
  });
  return { app, handled, queue: app.get<Queue>(getQueueToken(name)) };
}

describe.each(['onProcessor', 'onProvider'])('a policy %s', (place) => {
  it('makes jobs wait for a rate limit', async () => {
    const { queue, handled } = await boot({ [place]: RateLimit({ limit: 3, window: '50ms' }) });
    await queue.addBulk(NUMBERS.map((id) => ({ name: 'mail', data: { id } })));
    await eventually(async () => expect(await queue.getCompletedCount()).toBe(20));
    expect(handled.sort((a, b) => a - b)).toEqual(NUMBERS);
  });
});

it('a circuit on the processor delays a job, with no attempt spent', async () => {
  const { app, queue, handled } = await boot({ onProcessor: CircuitBreaker({ name: 'mail' }) });
  const circuit = app.get(CircuitRegistry).get('mail');
  circuit.forceOpen();
  const job = await queue.add('mail', { id: 1 });
  await eventually(async () => expect(await job.getState()).toBe('delayed'));
  expect((await queue.getJob(job.id)).attemptsMade).toBe(0);
  circuit.reset();
  await queue.promoteJobs();
  await eventually(async () => expect(await job.getState()).toBe('completed'));
  expect(handled).toEqual([1]);
});

it("a provider's circuit spends a job's attempts, and it waits in its slot on the last", async () => {
  const { app, queue, handled } = await boot({ onProvider: CircuitBreaker({ name: 'mail' }) });
  const circuit = app.get(CircuitRegistry).get('mail');
  circuit.forceOpen();
  const job = await queue.add('mail', { id: 1 }, { attempts: 3 });
  await eventually(() => expect(circuit.stats().shortCircuited).toBe(3));
  circuit.reset();
  await eventually(async () => expect(await job.getState()).toBe('completed'));
  expect([(await queue.getJob(job.id)).attemptsStarted, handled]).toEqual([3, [1]]);
});
