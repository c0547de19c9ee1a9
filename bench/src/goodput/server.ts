// One contender's server: Nest on Fastify, with the handler and protection that argv names.
import 'reflect-metadata';
import { setTimeout as sleep } from 'node:timers/promises';
import underPressure from '@fastify/under-pressure';
import { Controller, Get, Module, Res } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter, type NestFastifyApplication } from '@nestjs/platform-fastify';
import { Backpressure, ResilienceModule } from 'nestjs-breakwater';
import pLimit from 'p-limit';
import { ANSWER, CPU_MS, DEADLINE_MS, POOL_SIZE, QUERY_MS } from './scenario.js';
import type { Contender, Handler } from './scenario.js';

const [contender, handler] = process.argv.slice(2) as [Contender, Handler];

/** Like a database driver's pool, it queues without limit. */
const pool = pLimit(POOL_SIZE);

async function work(): Promise<string> {
  if (handler === 'I/O-bound') return pool(() => sleep(QUERY_MS, ANSWER));
  const until = performance.now() + CPU_MS;
  while (performance.now() < until);
  return ANSWER;
}

@Controller()
class Plain {
  @Get()
  get(): Promise<string> {
    return work();
  }
}

@Controller()
class Ours {
  @Get()
  @Backpressure({ concurrency: POOL_SIZE })
  async get(): Promise<string> {
    return work();
  }
}

// p-limit has no bound of its own, and without one it does no better than no protection.
// This one is set from the clients' deadline and the query's time, which ours is not told.
const MAX_PENDING = (POOL_SIZE * DEADLINE_MS) / 2 / QUERY_MS;
const limit = pLimit(POOL_SIZE);

@Controller()
class Limited {
  @Get()
  async get(@Res({ passthrough: true }) reply: { status(code: number): unknown }): Promise<string> {
    if (limit.pendingCount < MAX_PENDING) return limit(work);
    reply.status(503);
    return 'busy';
  }
}

const isOurs = contender === 'nestjs-breakwater';

@Module({
  imports: isOurs ? [ResilienceModule.forRoot({ overload: true })] : [],
  controllers: [isOurs ? Ours : contender === 'p-limit' ? Limited : Plain],
})
class AppModule {}

const adapter = new FastifyAdapter();
const app = await NestFactory.create<NestFastifyApplication>(AppModule, adapter, { logger: false });
if (contender === '@fastify/under-pressure') {
  await app.register(
    underPressure as never,
    {
      ...JSON.parse(process.env.UP ?? '{}'),
      // Answers without an error object, which is its cheapest way to refuse.
      pressureHandler: (
        _request: unknown,
        reply: { code(code: number): { send(body: string): void } },
      ) => {
        reply.code(503).send('busy');
      },
    } as never,
  );
}
await app.listen({ port: 0, host: '127.0.0.1', backlog: 4096 });
process.on('disconnect', () => process.exit());
process.send?.(Number(new URL(await app.getUrl()).port));
