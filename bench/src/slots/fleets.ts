import { randomUUID } from 'node:crypto';
import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import Bottleneck from 'bottleneck';
import { Redis } from 'ioredis';
import { Backpressure, ResilienceModule } from 'nestjs-breakwater';
import { Semaphore } from 'redis-semaphore';

export type Work = () => Promise<number>;

export interface Instance {
  run(work: Work, key: string): Promise<number>;
  close(): unknown;
}

export interface Setup {
  url: string;
  concurrency: number;
  keyed: boolean;
}

type Boot = (setup: Setup, name: string) => Promise<Instance>;

const LONGEST_WAIT_MS = 60_000;

const ours: Boot = async ({ url, concurrency, keyed }, name) => {
  const key = keyed ? (_work: Work, tenant: string) => tenant : undefined;

  @Injectable()
  class Service {
    @Backpressure({ name: 'work', shared: true, concurrency, key, maxWait: LONGEST_WAIT_MS })
    async run(...[work]: [work: Work, key: string]): Promise<number> {
      return work();
    }
  }

  const resilience = ResilienceModule.forRoot({ redis: url, prefix: name, storeTimeout: '5s' });

  @Module({ imports: [resilience], providers: [Service] })
  class BenchModule {}

  const app = await NestFactory.createApplicationContext(BenchModule, { logger: false });
  const service = app.get(Service);
  return { run: (work, tenant) => service.run(work, tenant), close: () => app.close() };
};

/** Pipelining is its quickest setting, and the work is too short to need its refresh timer. */
const redisSemaphore: Boot = async ({ url, concurrency, keyed }, name) => {
  const client = new Redis(url, { enableAutoPipelining: true });
  await client.ping();
  const options = { acquireTimeout: LONGEST_WAIT_MS, refreshInterval: 0 };
  return {
    async run(work, key) {
      const semaphore = new Semaphore(client, keyed ? name + key : name, concurrency, options);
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

const bottleneck: Boot = async ({ url, concurrency }, name) => {
  const client = new Redis(url);
  const connection = new Bottleneck.IORedisConnection({ client, Redis } as object);
  const limiter = new Bottleneck({ id: name, maxConcurrent: concurrency, connection });
  await limiter.ready();
  return {
    run: (work) => limiter.schedule(work),
    async close() {
      await limiter.disconnect();
      await connection.disconnect(true);
    },
  };
};

export const CONTENDERS = { ours, 'redis-semaphore': redisSemaphore, Bottleneck: bottleneck };

export type Contender = keyof typeof CONTENDERS;

/** Instances in this process, each with connections of its own, that share one set of slots. */
export async function withFleet<T>(
  contender: Contender,
  size: number,
  setup: Setup,
  use: (fleet: Instance[]) => Promise<T>,
): Promise<T> {
  const name = randomUUID();
  const fleet: Instance[] = [];
  try {
    while (fleet.length < size) fleet.push(await CONTENDERS[contender](setup, name));
    return await use(fleet);
  } finally {
    await Promise.all(fleet.map((instance) => instance.close()));
  }
}
