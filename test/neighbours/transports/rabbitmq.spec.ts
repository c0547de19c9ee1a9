import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { Controller, Injectable } from '@nestjs/common';
import { Ctx, EventPattern, Payload, Transport } from '@nestjs/microservices';
import amqp from 'amqplib';
import {
  Backpressure,
  CircuitBreaker,
  CircuitRegistry,
  RateLimit,
  ResilienceEvents,
} from 'nestjs-breakwater';
import { bootApp } from '../../support/app.js';
import { eventually, sleep } from '../../support/wait.js';
import { startRabbit } from './rabbitmq-server.js';

const NUMBERS = Array.from({ length: 20 }, (_, index) => index);
const none: MethodDecorator = () => {};

let rabbit: Awaited<ReturnType<typeof startRabbit>>;
let connection: Awaited<ReturnType<typeof amqp.connect>>;
beforeAll(async () => {
  rabbit = await startRabbit();
  connection = await amqp.connect(rabbit.url);
}, 150_000);
afterAll(async () => {
  await connection?.close();
  await rabbit?.stop();
});

async function boot({ noAck, onHandler = none, onProvider = none, acksFirst = false }) {
  const handled = [];
  @Injectable()
  class Mailer {
    @onProvider async send(id: number) {
      handled.push(id);
      await sleep(5);
    }
  }
  @Controller()
  class Listener {
    constructor(private readonly mailer: Mailer) {}
    @EventPattern('sent') @onHandler async handle(@Payload() id: number, @Ctx() context: any) {
      const ack = () => context.getChannelRef().ack(context.getMessage());
      if (!noAck && acksFirst) ack();
      await this.mailer.send(id);
      if (!noAck && !acksFirst) ack();
    }
  }
  const queue = randomUUID();
  const options = { urls: [rabbit.url], queue, noAck, prefetchCount: 10 };
  const app = await bootApp({
    controllers: [Listener],
    providers: [Mailer],
    prepare: (nest) => nest.connectMicroservice({ transport: Transport.RMQ, options }),
  });
  await app.app.startAllMicroservices();
  const events = [];
  app.get(ResilienceEvents).subscribe((event) => events.push(event));
  const channel = await connection.createChannel();
  return {
    app,
    handled,
    count: (type: string) => events.filter((event) => event.type === type).length,
    emit: (data: number) =>
      channel.sendToQueue(queue, Buffer.from(JSON.stringify({ pattern: 'sent', data }))),
    stored: async () => (await channel.checkQueue(queue)).messageCount,
  };
}

describe.each([true, false])('with noAck: %s', (noAck) => {
  it.each([
    ['a rate limit', RateLimit({ limit: 3, window: '100ms' })],
    ['a small queue', Backpressure({ concurrency: 1, maxDepth: 2 })],
  ])('events wait under %s, and all run in order', async (_name, onHandler) => {
    const { emit, handled } = await boot({ noAck, onHandler });
    NUMBERS.forEach(emit);
    await eventually(() => expect(handled).toEqual(NUMBERS));
  });
});

describe.each(['onHandler', 'onProvider'])('an open circuit %s', (place) => {
  async function bootOpen(options: { noAck: boolean; acksFirst?: boolean }) {
    const rig = await boot({
      ...options,
      [place]: CircuitBreaker({ name: 'mail', resetTimeout: '1s' }),
    });
    const circuit = rig.app.get(CircuitRegistry).get('mail');
    await circuit.forceOpen();
    rig.emit(1);
    return { ...rig, circuit };
  }

  it('sends an event back to the broker, from which it runs later', async () => {
    const { circuit, count, handled } = await bootOpen({ noAck: false });
    await eventually(() => expect(count('refusal')).toBeGreaterThanOrEqual(2));
    await circuit.reset();
    await eventually(() => expect(handled).toEqual([1]));
    expect(count('failure')).toBe(0);
  });

  it('leaves the event with the broker when the app closes', async () => {
    const { app, count, stored } = await bootOpen({ noAck: false });
    await eventually(() => expect(count('refusal')).toBeGreaterThanOrEqual(1));
    await app.close();
    await eventually(async () => expect(await stored()).toBe(1));
  });

  it.each([
    { noAck: true },
    ...(place === 'onProvider' ? [{ noAck: false, acksFirst: true }] : []),
  ])('reports a lost event and goes on consuming, with %j', async (options) => {
    const { circuit, count, emit, handled } = await bootOpen(options);
    await eventually(() => expect(count('failure')).toBe(1));
    await circuit.reset();
    emit(2);
    await eventually(() => expect(handled).toEqual([2]));
  });
});
