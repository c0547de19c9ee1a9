import assert from 'node:assert/strict';
import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { bulkhead } from 'cockatiel';
import { Backpressure, Policies, ResilienceModule } from 'nestjs-breakwater';
import pLimit from 'p-limit';
import PQueue from 'p-queue';
import { compare, inRounds, type Row } from '../compare.js';
import { tracked } from '../tracked.js';

type Contender = (input: number) => Promise<number>;

const CONCURRENCY = 8;
const MAX_DEPTH = 20_000;
// The collection between rounds discards optimised code, so a short round would time the compiler.
const TASKS = 400_000;
const TENANTS = Array.from({ length: 50 }, (_, index) => `tenant-${index}`);
const PEERS = ['p-limit', 'cockatiel', 'p-queue'];

@Injectable()
class Service {
  @Backpressure({ concurrency: CONCURRENCY, maxDepth: MAX_DEPTH })
  async plain(input: number): Promise<number> {
    return input + 1;
  }

  @Backpressure({
    concurrency: CONCURRENCY,
    maxDepth: MAX_DEPTH,
    fairBy: (input: number) => TENANTS[input % TENANTS.length],
  })
  async fair(input: number): Promise<number> {
    return input + 1;
  }
}

@Module({ imports: [ResilienceModule.forRoot()], providers: [Service] })
class BenchModule {}

const work = async (input: number): Promise<number> => input + 1;

function peers(): Record<string, Contender> {
  const limit = pLimit(CONCURRENCY);
  const trackedWork = tracked(work);
  const policy = bulkhead(CONCURRENCY, MAX_DEPTH);
  const queue = new PQueue({ concurrency: CONCURRENCY });
  return {
    'p-limit': (input) => limit(work, input),
    'p-limit, tracked': (input) => limit(trackedWork, input),
    cockatiel: (input) => policy.execute(() => work(input)),
    'p-queue': (input) => queue.add(() => work(input)),
  };
}

/** CPU nanoseconds a task, garbage collection included. Every answer is checked. */
async function nsPerTask(contender: Contender, callers: number): Promise<number> {
  let [issued, right] = [0, 0];
  const caller = async (): Promise<void> => {
    while (issued < TASKS) {
      const input = issued++;
      if ((await contender(input)) === input + 1) right++;
    }
  };
  const before = process.cpuUsage();
  await Promise.all(Array.from({ length: callers }, caller));
  const { user, system } = process.cpuUsage(before);
  assert.equal(right, TASKS);
  return ((user + system) * 1000) / TASKS;
}

export default async function* queue(): AsyncIterable<Row> {
  const app = await NestFactory.createApplicationContext(BenchModule, { logger: false });
  const service = app.get(Service);
  const contenders: Record<string, Contender> = {
    ours: (input) => service.plain(input),
    fair: (input) => service.fair(input),
    wrapped: app
      .get(Policies)
      .wrap({ queue: { concurrency: CONCURRENCY, maxDepth: MAX_DEPTH } }, work),
    ...peers(),
  };

  for (const callers of [100, 10_000]) {
    const rounds = Object.entries(contenders).map(
      ([name, contender]) => [name, () => nsPerTask(contender, callers)] as const,
    );
    const samples = await inRounds(Object.fromEntries(rounds), 3);
    const title = `In-process queue, ${callers} callers, ${CONCURRENCY} at once`;
    const cheaper = { unit: 'ns', better: 'lower', peers: PEERS } as const;
    yield compare(samples, { ...cheaper, case: title, target: 1 });
    yield compare(samples, {
      ...cheaper,
      case: `${title}, through wrap`,
      target: 1,
      ours: 'wrapped',
    });
    yield compare(samples, {
      ...cheaper,
      case: `${title}, against a peer with an async context and a duration`,
      target: 1,
      peers: ['p-limit, tracked'],
    });
    // No peer has tenants, so this sets their plain queues against our fair one.
    yield compare(samples, { ...cheaper, case: `${title}, with fairBy`, target: 1, ours: 'fair' });
  }
  await app.close();
}
