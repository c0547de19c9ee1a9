import { describe, expect, it } from '@jest/globals';
import { Controller, Injectable } from '@nestjs/common';
import { EventEmitter2, EventEmitterModule, OnEvent } from '@nestjs/event-emitter';
import { ClientProxyFactory, EventPattern, Transport } from '@nestjs/microservices';
import { Cron, ScheduleModule, SchedulerRegistry } from '@nestjs/schedule';
import {
  Backpressure,
  CircuitBreaker,
  CircuitRegistry,
  QueueRegistry,
  RateLimit,
  RateLimiter,
  ResilienceControl,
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

describe.each(['@OnEvent', '@EventPattern'])('%s', (source) => {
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

  it.each(['the handler', 'a provider'])('waits for an open circuit on %s', async (place) => {
    const breaker = CircuitBreaker({ name: 'mail' });
    const [own, inner] = place === 'the handler' ? [breaker, none] : [none, breaker];
    const { app, emit, handled } = await boot(source, own, inner);
    const circuit = app.get(CircuitRegistry).get('mail');
    circuit.forceOpen();
    for (const id of NUMBERS) emit(id);
    await eventually(() => expect(circuit.stats().shortCircuited).toBe(NUMBERS.length));
    circuit.reset();
    await eventually(() => expect(handled).toEqual(NUMBERS));
  });
});

describe('@Cron', () => {
  it.each([
    ['a circuit', () => CircuitBreaker({ name: 'mail' })],
    ['a rate limit', () => RateLimit({ name: 'mail', limit: 1, window: '1h', key: () => 'all' })],
  ])('waits for %s until its next tick, and is then reported as lost', async (name, policy) => {
    const { app, emit, handled } = await boot('@Cron', policy(), none);
    const failures = [];
    app
      .get(ResilienceEvents)
      .ofType('failure')
      .subscribe((event) => failures.push(event));
    const circuit = name === 'a circuit' && app.get(CircuitRegistry).get('mail');
    if (circuit) circuit.forceOpen();
    else await app.get(RateLimiter).consume('mail', 'all');
    for (const tick of [1, 2, 3]) emit(tick);
    await eventually(() => expect(failures).toHaveLength(2));
    expect(failures[0]).toMatchObject({
      source: 'Listener.handle',
      error: { message: expect.stringMatching(/lost: \w+ from mail/) },
    });
    if (circuit) circuit.reset();
    else await app.get(RateLimiter).reset('mail', 'all');
    await eventually(() => expect(handled).toEqual([0]));
  });

  it("waits in a provider's queue past maxWait, until its next tick", async () => {
    const queue = Backpressure({ name: 'mail', maxWait: 1 });
    const { app, emit, handled } = await boot('@Cron', none, queue);
    await app.get(ResilienceControl).pause('mail');
    for (const tick of [1, 2, 3]) emit(tick);
    await eventually(async () =>
      expect(await app.get(QueueRegistry).get('mail').stats()).toMatchObject({
        depth: 1,
        expired: 2,
      }),
    );
    await app.get(ResilienceControl).resume('mail');
    await eventually(() => expect(handled).toEqual([2]));
  });
});
