// Jobs a second into a BullMQ queue whose depth is limited, and through one with many delayed jobs.
import assert from 'node:assert/strict';
import { EventEmitter, once } from 'node:events';
import { Injectable } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Queue } from 'bullmq';
import { Backpressure, ResilienceModule, type BackpressureOptions } from 'nestjs-breakwater';
import { limitDepth } from 'nestjs-breakwater/bullmq';
import { RedisServer } from '../../../test/support/redis-server.js';
import { callsPerSecond, compare, inRounds, type Row } from '../compare.js';

const PREFIX = 'bench';
const NAME = 'jobs';
const CALLERS = 100;
const DEPTH = 10_000;
const DELAYED = 100_000;
const READY = 5000;
const ORDER = { orderId: 'A-10442', rows: 100, format: 'csv', isDelayed: false };
const RATE = { unit: 'jobs/s', better: 'higher' } as const;

type Order = typeof ORDER;
type Send = () => Promise<unknown>;

function openBullMq({ port }: RedisServer): Queue {
  return new Queue(NAME, { prefix: PREFIX, connection: { host: '127.0.0.1', port } });
}

/** An app with one durable queue, whose callers do not wait for their jobs. */
async function bootOurs(
  server: RedisServer,
  options: BackpressureOptions,
  work?: (order: Order) => void,
) {
  @Injectable()
  class Jobs {
    @Backpressure({ name: NAME, durable: true, respond: 'accepted', ...options })
    async run(order: Order): Promise<void> {
      work?.(order);
    }
  }
  const imports = [ResilienceModule.forRoot({ redis: server.url, prefix: PREFIX })];
  const module = { module: class {}, imports, providers: [Jobs] };
  const app = await NestFactory.createApplicationContext(module, { logger: false });
  return { jobs: app.get(Jobs), close: () => app.close() };
}

/** The usual way to bound a BullMQ queue. Callers that count at the same moment pass the limit. */
async function countThenAdd(queue: Queue): Promise<unknown> {
  if ((await queue.count()) >= DEPTH) throw new Error('The queue is full');
  return queue.add('job', ORDER);
}

async function* enqueueRows(server: RedisServer): AsyncIterable<Row> {
  const { jobs, close } = await bootOurs(server, { maxDepth: DEPTH, worker: false });
  const queue = openBullMq(server);
  const bounded = limitDepth(openBullMq(server), DEPTH);

  const fill = async (send: Send): Promise<number> => {
    await server.client.flushall();
    const rate = await callsPerSecond(DEPTH, CALLERS, send);
    assert.equal(await queue.count(), DEPTH);
    await assert.rejects(send(), /queue is full/);
    return rate;
  };
  /** Then all the callers race for ten free places. */
  const fillExactly = async (send: Send): Promise<number> => {
    const rate = await fill(send);
    await Promise.all((await queue.getWaiting(0, 9)).map((job) => job.remove()));
    await Promise.allSettled(Array.from({ length: CALLERS }, send));
    assert.equal(await queue.count(), DEPTH);
    return rate;
  };

  const samples = await inRounds({
    'a durable queue': () => fillExactly(() => jobs.run(ORDER)),
    limitDepth: () => fillExactly(() => bounded.add('job', ORDER)),
    'count-then-add': () => fill(() => countThenAdd(queue)),
  });
  await Promise.all([close(), queue.close(), bounded.close()]);
  for (const ours of ['a durable queue', 'limitDepth']) {
    const title = `Adding jobs through ${ours}`;
    yield compare(samples, { ...RATE, case: title, target: 1.5, ours, peers: ['count-then-add'] });
  }
}

/** A worker whose queue holds `delayed` jobs that are due in an hour. */
async function bootWorker(server: RedisServer, delayed: number) {
  await server.client.flushall();
  const progress = new EventEmitter();
  let ran = 0;
  const delay = ({ isDelayed }: Order) => (isDelayed ? '1h' : undefined);
  const options = { concurrency: 32, maxDepth: DELAYED + READY, delay };
  const { jobs, close } = await bootOurs(server, options, ({ isDelayed }) => {
    if (isDelayed) progress.emit('error', new Error('A delayed job ran'));
    if (++ran % READY === 0) progress.emit('finished');
  });
  const queue = openBullMq(server);
  await callsPerSecond(delayed, CALLERS, () => jobs.run({ ...ORDER, isDelayed: true }));

  /** From the first ready job's being added until the last has run. */
  async function jobsPerSecond(): Promise<number> {
    assert.equal(await queue.getDelayedCount(), delayed);
    const startedAt = performance.now();
    await Promise.all([
      once(progress, 'finished'),
      callsPerSecond(READY, CALLERS, () => jobs.run(ORDER)),
    ]);
    return (1000 * READY) / (performance.now() - startedAt);
  }
  return { jobsPerSecond, close: () => Promise.all([close(), queue.close()]) };
}

async function delayedRow(crowded: RedisServer, empty: RedisServer): Promise<Row> {
  const ours = await bootWorker(crowded, DELAYED);
  const control = await bootWorker(empty, 0);
  const contenders = { ours: ours.jobsPerSecond, 'none delayed': control.jobsPerSecond };
  const samples = await inRounds(contenders, 11);
  await Promise.all([ours.close(), control.close()]);
  return compare(samples, {
    ...RATE,
    case: 'Ready jobs run beside 100,000 delayed ones',
    target: 0.95,
  });
}

export default async function* (): AsyncIterable<Row> {
  const [first, second] = [await RedisServer.start(), await RedisServer.start()];
  try {
    yield* enqueueRows(first);
    yield await delayedRow(first, second);
  } finally {
    await Promise.all([first.stop(), second.stop()]);
  }
}
