import { expect, it } from '@jest/globals';
import { Global, Injectable, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Backpressure, QueueRegistry, ResilienceModule } from 'nestjs-breakwater';
import { sleep } from '../../support/wait.js';

it.each(['the root', 'a feature', 'a global'])(
  'accepted jobs finish before a provider of %s module closes',
  async (place) => {
    const log = [];
    @Injectable()
    class Mailer {
      @Backpressure({ name: 'mail', concurrency: 1, respond: 'accepted', durable: false })
      async send(to: string) {
        await sleep(5);
        log.push(to);
      }
      onModuleDestroy() {
        log.push('closed');
      }
    }
    @Module({ providers: place === 'the root' ? [] : [Mailer] })
    class Feature {}
    if (place === 'a global') Global()(Feature);
    @Module({
      imports: [ResilienceModule.forRoot(), Feature],
      providers: place === 'the root' ? [Mailer] : [],
    })
    class Root {}

    const app = await NestFactory.createApplicationContext(Root, { logger: false });
    for (const to of ['a', 'b', 'c']) await app.get(QueueRegistry).get('mail').enqueue(to);
    await app.close();
    expect(log).toEqual(['a', 'b', 'c', 'closed']);
  },
);
