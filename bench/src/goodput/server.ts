// The server under load: Nest on Fastify, with the handler and protection that argv names.
import 'reflect-metadata';
import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Get, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter, type NestFastifyApplication } from '@nestjs/platform-fastify';
import { bulkhead } from 'cockatiel';
import { Backpressure, ResilienceModule } from 'nestjs-breakwater';
import { ANSWER, CPU_MS, POOL_SIZE, QUERY_MS } from './scenario.js';
import type { Handler, Protection } from './scenario.js';

const [protection, handler] = process.argv.slice(2) as [Protection, Handler];

/** Like a database driver's pool, it queues without limit. */
const pool = bulkhead(POOL_SIZE, Infinity);

async function work(): Promise<string> {
  if (handler === 'I/O-bound') return pool.execute(() => sleep(QUERY_MS, ANSWER));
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
class Protected {
  @Get()
  @Backpressure({ concurrency: POOL_SIZE })
  async get(): Promise<string> {
    return work();
  }
}

@Module(
  protection === 'protected'
    ? { imports: [ResilienceModule.forRoot({ overload: true })], controllers: [Protected] }
    : { controllers: [Plain] },
)
class AppModule {}

const adapter = new FastifyAdapter();
const app = await NestFactory.create<NestFastifyApplication>(AppModule, adapter, { logger: false });
await app.listen({ port: 0, host: '127.0.0.1', backlog: 4096 });
process.on('disconnect', () => process.exit());
process.send?.(Number(new URL(await app.getUrl()).port));
