// Calls a second through slots that four instances share, each with connections of its own.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { Injectable } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Redis } from 'ioredis';
import { Backpressure, ResilienceModule } from 'nestjs-breakwater';
import { Semaphore } from 'redis-semaphore';
import { RedisServer } from '../../../test/support/redis-server.js';
import { callsPerSecond, compare, inRounds, warmUp, type Row } from '../compare.js';

const INSTANCES = 4;
const CALLERS = 100;
const CALLS = 20_000;
const LONGEST_WAIT_MS = 60_000;

type Work = () => Promise<unknown>;
type Run = (work: Work) => Promise<unknown>;
type Boot = (url: string, slots: number) => Promise<{ run: Run; close(): unknown }>;

const ours: Boot = async (url, concurrency) => {
  @Injectable()
  class Service {
    @Backpressure({ name: 'work', shared: true, concurrency, maxWait: LONGEST_WAIT_MS })
    async run(work: Work): Promise<unknown> {
      return work();
    }
  }
  const imports = [ResilienceModule.forRoot({ redis: url, prefix: 'bench', storeTimeout: '5s' })];
  const module = { module: class {}, imports, providers: [Service] };
  const app = await NestFactory.createApplicationContext(module, { logger: false });
  const service = app.get(Service);
  return { run: (work) => service.run(work), close: () => app.close() };
};

/** Pipelining is its quickest setting, and the work is too short to need its refresh timer. */
const redisSemaphore: Boot = async (url, slots) => {
  const client = new Redis(url, { enableAutoPipelining: true });
  await client.ping();
  const options = { acquireTimeout: LONGEST_WAIT_MS, refreshInterval: 0 };
  return {
    async run(work) {
      const semaphore = new Semaphore(client, 'work', slots, options);
      await semaphore.acquire();
      try {
        return await work();
      } finally {
        await semaphore.release();
      }
    },
    close: () => client.quit(),
  };
};

/** Gives `use` a function that sends each call to the next instance of a new fleet. */
async function withFleet<T>(
  server: RedisServer,
  boot: Boot,
  slots: number,
  use: (run: Run) => Promise<T>,
): Promise<T> {
  await server.client.flushall();
  const fleet: Awaited<ReturnType<Boot>>[] = [];
  let turn = 0;
  try {
    while (fleet.length < INSTANCES) fleet.push(await boot(server.url, slots));
    return await use(async (work) => fleet[turn++ % INSTANCES]?.run(work));
  } finally {
    await Promise.all(fleet.map((instance) => instance.close()));
  }
}

async function mostAtOnce(run: Run): Promise<number> {
  let [running, most] = [0, 0];
  await callsPerSecond(20, 20, () =>
    run(async () => {
      most = Math.max(most, ++running);
      await sleep(20);
      running--;
    }),
  );
  return most;
}

async function rate(run: Run): Promise<number> {
  const call = async (index: number): Promise<void> => {
    assert.equal(await run(async () => index), index);
  };
  await warmUp(() => callsPerSecond(CALLS / 10, CALLERS, call));
  return callsPerSecond(CALLS, CALLERS, call);
}

export default async function* (): AsyncIterable<Row> {
  const server = await RedisServer.start();
  try {
    for (const boot of [ours, redisSemaphore]) {
      assert.equal(await withFleet(server, boot, 3, mostAtOnce), 3);
    }
    // With a slot for every caller, the rate shows what taking one and giving it back costs.
    const contenders = {
      ours: () => withFleet(server, ours, CALLERS, rate),
      'redis-semaphore': () => withFleet(server, redisSemaphore, CALLERS, rate),
    };
    yield compare(await inRounds(contenders), {
      case: 'Calls through shared slots',
      target: 2,
      unit: 'calls/s',
      better: 'higher',
    });
  } finally {
    await server.stop();
  }
}
