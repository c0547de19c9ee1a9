import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Queue, QueueEvents, Worker } from 'bullmq';
import {
  Backpressure,
  QueueRegistry,
  ResilienceModule,
  type BackpressureOptions,
} from 'nestjs-breakwater';
import type { RedisServer } from '../../../test/support/redis-server.js';

export const PREFIX = 'bench';

export type Send = (payload: unknown) => Promise<unknown>;

function optionsFor(server: RedisServer) {
  return { prefix: PREFIX, connection: { host: '127.0.0.1', port: server.port } };
}

export function openBullMq(server: RedisServer, name: string): Queue {
  return new Queue(name, optionsFor(server));
}

/** An app with one durable queue, whose jobs give back their payload. */
export async function bootOurs(server: RedisServer, name: string, options: BackpressureOptions) {
  @Injectable()
  class Jobs {
    @Backpressure({ name, durable: true, ...options })
    run(payload: unknown): Promise<unknown> {
      return Promise.resolve(payload);
    }
  }

  @Module({
    imports: [ResilienceModule.forRoot({ redis: server.url, prefix: PREFIX })],
    providers: [Jobs],
  })
  class AppModule {}

  const app = await NestFactory.createApplicationContext(AppModule, { logger: false });
  const jobs = app.get(Jobs);
  const queue = app.get(QueueRegistry).get(name);
  return {
    call: (payload: unknown) => jobs.run(payload),
    enqueue: (payload: unknown) => queue.enqueue(payload),
    close: () => app.close(),
  };
}

/** The usual way to bound a BullMQ queue. It is not exact. */
export function countThenAdd(queue: Queue, maxDepth: number): Send {
  return async (payload) => {
    if ((await queue.count()) >= maxDepth) throw new Error('The queue is full');
    return queue.add('job', payload);
  };
}

/** Plain BullMQ with a caller that awaits each result, and the same concurrency and retention. */
export async function bootAwaitedBullMq(server: RedisServer, name: string, concurrency: number) {
  const queue = openBullMq(server, name);
  await queue.setGlobalConcurrency(concurrency);
  const events = new QueueEvents(name, optionsFor(server)).setMaxListeners(0);
  const worker = new Worker(name, (job) => Promise.resolve(job.data), {
    ...optionsFor(server),
    concurrency,
    removeOnComplete: { age: 3600, count: 10_000 },
  });
  await Promise.all([events.waitUntilReady(), worker.waitUntilReady()]);
  queue.setMaxListeners(0);
  return {
    call: async (payload: unknown) => (await queue.add('job', payload)).waitUntilFinished(events),
    close: () => Promise.all([worker.close(), events.close(), queue.close()]),
  };
}

/** Sends `total` jobs from `callers` callers that each await their answer. Returns jobs a second. */
export async function jobsPerSecond(send: () => Promise<unknown>, callers: number, total: number) {
  let left = total;
  const startedAt = performance.now();
  await Promise.all(
    Array.from({ length: callers }, async () => {
      while (left-- > 0) await send();
    }),
  );
  return (total * 1000) / (performance.now() - startedAt);
}
