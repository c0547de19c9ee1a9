import assert from 'node:assert/strict';
import { limitDepth } from 'nestjs-breakwater/bullmq';
import { RedisServer } from '../../../test/support/redis-server.js';
import { compare, inRounds, type Row } from '../compare.js';
import {
  bootAwaitedBullMq,
  bootOurs,
  countThenAdd,
  jobsPerSecond,
  openBullMq,
  type Send,
} from '../durable/contenders.js';

const CALLERS = 100;
const ROUNDS = 5;

const small = { orderId: 'A-10442', rows: 100, format: 'csv' };
const large = {
  ...small,
  lines: Array.from({ length: 150 }, (_, line) => ({
    sku: `SKU-${line * 7919}`,
    title: `Item number ${line}`,
    quantity: line % 9,
    price: line * 1.25,
  })),
};

const TARGETS = { 'QueueRegistry.enqueue': 2, decorator: 2, limitDepth: 1.5 };

const ENQUEUE_CASES = [
  { label: 'small job', payload: small, depth: 5000 },
  { label: 'small job, ten times the depth', payload: small, depth: 50_000, rounds: 3 },
  { label: 'small job with a Date', payload: { ...small, at: new Date() }, depth: 5000 },
  { label: '10 kB job', payload: large, depth: 2000 },
];

async function* enqueueRows(server: RedisServer): AsyncIterable<Row> {
  for (const { label, payload, depth, rounds = ROUNDS } of ENQUEUE_CASES) {
    const ours = await bootOurs(server, 'jobs', {
      maxDepth: depth,
      worker: false,
      respond: 'accepted',
    });
    const queue = openBullMq(server, 'jobs');
    const bounded = limitDepth(openBullMq(server, 'jobs'), depth);
    const fill = (send: Send, exact: boolean) => async () => {
      await server.client.flushall();
      const rate = await jobsPerSecond(() => send(payload), CALLERS, depth);
      assert.equal(await queue.count(), depth);
      await assert.rejects(send(payload), /queue is full/);
      if (exact) {
        await Promise.all((await queue.getWaiting(0, 9)).map((job) => job.remove()));
        await Promise.allSettled(Array.from({ length: CALLERS }, () => send(payload)));
        assert.equal(await queue.count(), depth);
      }
      return rate;
    };
    const samples = await inRounds(
      {
        'QueueRegistry.enqueue': fill(ours.enqueue, true),
        decorator: fill(ours.call, true),
        limitDepth: fill((data) => bounded.add('job', data), true),
        'count-then-add': fill(countThenAdd(queue, depth), false),
      },
      rounds,
    );
    await Promise.all([ours.close(), queue.close(), bounded.close()]);
    for (const [way, target] of Object.entries(TARGETS)) {
      yield compare(samples, {
        case: `Durable enqueue, ${label}, through ${way}`,
        target,
        unit: 'jobs/s',
        better: 'higher',
        ours: way,
        peers: ['count-then-add'],
      });
    }
  }
}

async function* awaitedRows(server: RedisServer): AsyncIterable<Row> {
  await server.client.flushall();
  const ours = await bootOurs(server, 'ours', { concurrency: 8 });
  const peer = await bootAwaitedBullMq(server, 'peer', 8);
  for (const callers of [1, CALLERS]) {
    const measure = (send: Send) => async () => {
      assert.deepEqual(await send(small), small);
      return jobsPerSecond(() => send(small), callers, 2000);
    };
    const contenders = { ours: measure(ours.call), waitUntilFinished: measure(peer.call) };
    yield compare(await inRounds(contenders, ROUNDS), {
      case: `Durable call with its result awaited, ${callers} at once`,
      target: 1,
      unit: 'jobs/s',
      better: 'higher',
      peers: ['waitUntilFinished'],
    });
  }
  await Promise.all([ours.close(), peer.close()]);
}

export default async function* durable(): AsyncIterable<Row> {
  const server = await RedisServer.start();
  try {
    yield* enqueueRows(server);
    yield* awaitedRows(server);
  } finally {
    await server.stop();
  }
}
