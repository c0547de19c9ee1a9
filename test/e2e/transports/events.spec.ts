import { describe, expect, it } from '@jest/globals';
import { Controller, Injectable } from '@nestjs/common';
import { EventEmitter2, EventEmitterModule, OnEvent } from '@nestjs/event-emitter';
import { ClientProxyFactory, EventPattern, Transport } from '@nestjs/microservices';
import { Cron, ScheduleModule, SchedulerRegistry } from '@nestjs/schedule';
import {
  Backpressure,
  CircuitBreaker,
  CircuitRegistry,
  RateLimit,
  ResilienceEvents,
} from 'nestjs-breakwater';
import { bootApp } from '../../support/app.js';
import { freePort } from '../../support/free-port.js';
import { eventually, sleep } from '../../support/wait.js';

const NUMBERS = Array.from({ length: 20 }, (_, index) => index);
const POLICIES = {
  'a rate limit': () => RateLimit({ limit: 3, window: '30ms' }),
  'a small queue': () => Backpressure({ concurrency: 1, maxDepth: 2, maxWait: '5ms' }),
};
const none = () => {};

/** An app in which each source calls a handler, and that a provider. */
async function boot(source: string, onHandler: MethodDecorator, onProvider: MethodDecorator) {
  const handled = [];
  let ticks = 0;
  @Injectable()
  class Mailer {
    @onProvider async send(id: number) {
      handled.push(id);
      await sleep(2);
    }
  }
  const trigger = {
    '@OnEvent': OnEvent('sent'),
    '@EventPattern': EventPattern('sent'),
    '@Cron': Cron('0 0 1 1 *', { name: 'sent' }),
  }[source];
  @Controller()
  class Listener {
    constructor(private readonly mailer: Mailer) {}
    @trigger @onHandler async handle(id: number) {
      await this.mailer.send(source === '@Cron' ? ticks++ : id);
    }
  }
  const tcp = { transport: Transport.TCP, options: { host: '127.0.0.1', port: await freePort() } };
  const client = ClientProxyFactory.create(tcp as any);
  const app = await bootApp({
    imports: [EventEmitterModule.forRoot(), ScheduleModule.forRoot()],
    controllers: [Listener],
    providers: [Mailer, { provide: 'client', useValue: { onModuleDestroy: () => client.close() } }],
    prepare: (nest) => nest.connectMicroservice(tcp),
  });
  await app.app.startAllMicroservices();
  await client.connect();
  const emit = {
    '@OnEvent': (id) => app.get(EventEmitter2).emit('sent', id),
    '@EventPattern': (id) => client.emit('sent', id),
    '@Cron': () => void app.get(SchedulerRegistry).getCronJob('sent').fireOnTick(),
  }[source];
  return { app, emit, handled };
}

describe.each(['@OnEvent', '@EventPattern', '@Cron'])('%s', (source) => {
  describe.each(Object.entries(POLICIES))('under %s', (_name, policy) => {
    it.each(['the handler', 'a provider that it calls'])('waits in order on %s', async (place) => {
      const isOwn = place === 'the handler';
      const { emit, handled } = await boot(
        source,
        isOwn ? policy() : none,
        isOwn ? none : policy(),
      );
      for (const id of NUMBERS) emit(id);
      await eventually(() => expect(handled).toEqual(NUMBERS));
    });
  });

  it('is reported as lost on an open circuit', async () => {
    const { app, emit } = await boot(source, CircuitBreaker({ name: 'mail' }), none);
    const failures = [];
    app
      .get(ResilienceEvents)
      .ofType('failure')
      .subscribe((event) => failures.push(event));
    await app.get(CircuitRegistry).get('mail').forceOpen();
    emit(1);
    await eventually(() => expect(failures).toHaveLength(1));
    expect(failures[0].source).toBe('Listener.handle');
    expect(failures[0].error.message).toMatch(/lost: circuit_open from mail/);
  });
});
