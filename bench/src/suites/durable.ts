// Jobs a second into a BullMQ queue whose depth is limited.
import assert from 'node:assert/strict';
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
const ORDER = { orderId: 'A-10442', rows: 100, format: 'csv' };
const RATE = { unit: 'jobs/s', better: 'higher' } as const;

type Send = () => Promise<unknown>;

function openBullMq({ port }: RedisServer): Queue {
  return new Queue(NAME, { prefix: PREFIX, connection: { host: '127.0.0.1', port } });
}

/** An app with one durable queue, whose callers do not wait for their jobs. */
async function bootOurs(server: RedisServer, options: BackpressureOptions) {
  @Injectable()
  class Jobs {
    @Backpressure({ name: NAME, durable: true, respond: 'accepted', ...options })
    async run(order: object): Promise<unknown> {
      return order;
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

export default async function* (): AsyncIterable<Row> {
  const server = await RedisServer.start();
  try {
    yield* enqueueRows(server);
  } finally {
    await server.stop();
  }
}
