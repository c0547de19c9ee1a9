import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import {
  Backpressure,
  QueueRegistry,
  ResilienceModule,
  type ResilienceOptions,
} from 'nestjs-breakwater';

/** Jobs run only between the app's last bootstrap hook and its first destroy hook. */
export async function checkHookOrder(options: ResilienceOptions): Promise<void> {
  const durable = options.redis !== undefined;
  const log: string[] = [];
  let started!: () => void;
  const running = new Promise<void>((resolve) => (started = resolve));

  @Injectable()
  class Mailer {
    constructor(private readonly queues: QueueRegistry) {}

    @Backpressure({ name: 'hooks', respond: 'accepted', durable })
    async send() {
      log.push('started');
      started();
      await sleep(50);
      log.push('sent');
    }

    async onApplicationBootstrap() {
      if (durable) await this.queues.get('hooks').enqueue();
      await sleep(100);
      log.push('booted');
    }

    onModuleDestroy() {
      log.push('closed');
    }
  }

  @Module({ imports: [ResilienceModule.forRoot(options)], providers: [Mailer] })
  class AppModule {}

  const app = await NestFactory.createApplicationContext(AppModule, { logger: ['error'] });
  if (!durable) await app.get(Mailer).send();
  await running;
  await app.close();
  assert.deepEqual(log, ['booted', 'started', 'sent', 'closed']);
}
