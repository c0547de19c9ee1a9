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

interface Reply {
  status(code: number): { send(body: string): unknown };
}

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
  async get(@Res({ passthrough: true }) reply: Reply): Promise<string> {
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

// Of the settings tried, the first kept the most goodput, and the second answered soonest among
// those that kept most of it. Its default of one sample a second is far too slow.
const UNDER_PRESSURE: Partial<Record<Contender, object>> = {
  'under-pressure by delay': { maxEventLoopDelay: 50, sampleInterval: 50 },
  'under-pressure by utilisation': {
    maxEventLoopUtilization: 0.98,
    eventLoopUtilizationMode: 'interval',
    sampleInterval: 10,
  },
};

/** Refuses without an error object, which is under-pressure's cheapest way. */
function pressureHandler(_request: unknown, reply: Reply): void {
  reply.status(503).send('busy');
}

const adapter = new FastifyAdapter();
const app = await NestFactory.create<NestFastifyApplication>(AppModule, adapter, { logger: false });
const pressure = UNDER_PRESSURE[contender];
if (pressure) await app.register(underPressure as never, { ...pressure, pressureHandler });
await app.listen({ port: 0, host: '127.0.0.1', backlog: 4096 });
process.on('disconnect', () => process.exit());
process.send?.(Number(new URL(await app.getUrl()).port));
