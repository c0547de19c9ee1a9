import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { Controller, Injectable } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { EventPattern, MessagePattern, Payload, Transport } from '@nestjs/microservices';
import kafkajs, { type Consumer, type KafkaConfig, type Producer } from 'kafkajs';
import {
  CircuitBreaker,
  CircuitRegistry,
  RateLimit,
  ResilienceEvents,
  ResilienceModule,
  type ResilienceOptions,
} from 'nestjs-breakwater';
import { Runtime } from '../../../libs/resilience/src/nest/runtime.js';
import { rateLimit } from '../../../libs/resilience/src/policies/rate-limit/rate-limit.kind.js';
import { freePort } from '../../support/free-port.js';
import { eventually, sleep } from '../../support/wait.js';
import { startKafka } from './kafka-server.js';

const SESSION_MS = 5000;
const PATIENCE_MS = 40_000;
const none: MethodDecorator = () => {};
const breaker = () => CircuitBreaker({ name: 'mail', resetTimeout: '1s' });

let server: Awaited<ReturnType<typeof startKafka>>;
let client: KafkaConfig;
let producer: Producer;
const closers: (() => Promise<unknown>)[] = [];

beforeAll(async () => {
  server = await startKafka();
  // When many connect at once, the broker can take longer than the default of one second.
  client = {
    brokers: [server.broker],
    connectionTimeout: 20_000,
    logLevel: kafkajs.logLevel.NOTHING,
  };
  producer = new kafkajs.Kafka(client).producer();
  await producer.connect();
});
afterAll(async () => {
  await Promise.all(closers.map((close) => close()));
  await producer?.disconnect();
  await server?.stop();
});

interface Setup {
  topic?: string;
  pattern?: (topic: string) => MethodDecorator;
  onHandler?: MethodDecorator;
  onProvider?: MethodDecorator;
  resilience?: ResilienceOptions;
}

/** A microservice that reads one topic, in a group of the same name. */
async function boot(setup: Setup) {
  const { topic = randomUUID(), pattern = EventPattern, resilience } = setup;
  const { onHandler = none, onProvider = none } = setup;
  const handled = [];
  @Injectable()
  class Mailer {
    @onProvider async send(id: string) {
      handled.push(Number(id));
    }
  }
  @Controller()
  class Listener {
    constructor(private readonly mailer: Mailer) {}
    @pattern(topic) @onHandler async handle(@Payload() id: string) {
      await this.mailer.send(id);
    }
  }
  const imports = [ResilienceModule.forRoot(resilience)];
  const module = { module: class {}, imports, controllers: [Listener], providers: [Mailer] };
  const session = { sessionTimeout: SESSION_MS, heartbeatInterval: 200, maxWaitTimeInMs: 100 };
  // Five is the default, but not under NODE_ENV=test.
  const retry = { retries: 5, initialRetryTime: 10 };
  const consumer = { groupId: topic, retry, ...session };
  const app = await NestFactory.createMicroservice(module, {
    logger: false,
    transport: Transport.KAFKA,
    options: { client, consumer, subscribe: { fromBeginning: true } },
  });
  closers.push(() => app.close());
  await app.listen();

  const upsets: string[] = [];
  const [, member] = app.unwrap<[unknown, Consumer]>();
  member.on(member.events.CRASH, ({ payload }) => upsets.push(`crash: ${payload.error.stack}`));
  member.on(member.events.GROUP_JOIN, () => upsets.push('join'));
  let refusals = 0;
  app
    .get(ResilienceEvents)
    .ofType('refusal')
    .subscribe(() => refusals++);
  return {
    app,
    topic,
    handled,
    /** Each crash of the consumer, and each time that it joined its group again. */
    upsets,
    circuit: () => app.get(CircuitRegistry).get('mail'),
    refused: (times: number) =>
      eventually(() => expect(refusals).toBeGreaterThanOrEqual(times), PATIENCE_MS),
    emit: (...ids: number[]) =>
      producer.send({ topic, messages: ids.map((id) => ({ value: `${id}`, partition: 0 })) }),
  };
}

const outlastSession = () => sleep(SESSION_MS + 2000);
const soon = (check: () => unknown) => eventually(check, PATIENCE_MS);

// The tests spend their time waiting for groups and sessions, so they run side by side.

it.concurrent(
  'the broker evicts a consumer whose unprotected handler is silent',
  async () => {
    const slow: MethodDecorator = (_target, _key, descriptor: PropertyDescriptor) => {
      descriptor.value = () => sleep(SESSION_MS + 2000);
    };
    const { emit, upsets } = await boot({ onProvider: slow });
    await emit(1);
    await soon(() => expect(upsets).toEqual(['join']));
  },
  PATIENCE_MS,
);

it.concurrent.each(['onHandler', 'onProvider'])(
  'an event that waits past its session for a limit %s runs once',
  async (place) => {
    const limit = RateLimit({ limit: 2, window: SESSION_MS + 2000 });
    const { emit, handled, upsets } = await boot({ [place]: limit });
    await emit(1, 2, 3, 4);
    await soon(() => expect(handled).toEqual([1, 2, 3, 4]));
    expect(upsets).toEqual([]);
  },
  PATIENCE_MS,
);

it.concurrent.each<[string, Setup]>([
  ['on a handler', { onHandler: breaker() }],
  ['on a provider', { onProvider: breaker() }],
  ['on a @MessagePattern that gets events', { onHandler: breaker(), pattern: MessagePattern }],
])(
  'an open circuit %s pauses the consumer, which then goes on in order',
  async (_name, setup) => {
    const { circuit, emit, handled, refused, upsets } = await boot(setup);
    await circuit().forceOpen();
    await emit(1, 2, 3);
    await refused(1);
    await outlastSession();
    await circuit().reset();
    await soon(() => expect(handled).toEqual([1, 2, 3]));
    expect(upsets).toEqual([]);
  },
  PATIENCE_MS,
);

it.concurrent(
  'a limit that denies while Redis is down pauses the consumer',
  async () => {
    const { app, emit, handled, upsets } = await boot({
      onHandler: RateLimit({ name: 'strict', limit: 10, window: '1s', onStoreError: 'deny' }),
      resilience: { redis: `redis://127.0.0.1:${await freePort()}`, prefix: 'test' },
    });
    await emit(1);
    const [limit] = app.get(Runtime).catalogs.of(rateLimit).all();
    await soon(() => expect(limit.stats().waiting).toBe(1));
    await outlastSession();
    expect({ handled, upsets }).toEqual({ handled: [], upsets: [] });
  },
  PATIENCE_MS,
);

it.concurrent(
  'a paused consumer closes, and leaves its event to the next',
  async () => {
    const first = await boot({ onHandler: breaker() });
    await first.emit(1);
    await soon(() => expect(first.handled).toEqual([1]));
    await first.circuit().forceOpen();
    await first.emit(2, 3);
    await first.refused(1);
    await first.app.close();

    const next = await boot({ topic: first.topic });
    await soon(() => expect(next.handled).toEqual([2, 3]));
  },
  PATIENCE_MS,
);

it.concurrent(
  'a paused consumer takes part in a rebalance, and no event is lost',
  async () => {
    const first = await boot({ onHandler: breaker() });
    await first.circuit().forceOpen();
    await first.emit(1, 2);
    await first.refused(1);

    const second = await boot({ topic: first.topic });
    await soon(() => expect(first.upsets).toContain('join'));
    await first.circuit().reset();
    await soon(() => expect([...first.handled, ...second.handled]).toEqual([1, 2]));
    expect(first.upsets.filter((upset) => upset !== 'join')).toEqual([]);
  },
  PATIENCE_MS,
);

it.concurrent(
  'a refused request is answered, and holds up nothing',
  async () => {
    const { circuit, topic, upsets } = await boot({
      onHandler: breaker(),
      pattern: MessagePattern,
    });
    const errors = [];
    const requester = new kafkajs.Kafka(client).consumer({
      groupId: randomUUID(),
      maxWaitTimeInMs: 100,
    });
    closers.push(() => requester.disconnect());
    await requester.subscribe({ topic: `${topic}.reply`, fromBeginning: true });
    await requester.run({
      eachMessage: async ({ message }) =>
        void errors.push(JSON.parse(`${message.headers['kafka_nest-err']}`).error),
    });
    await circuit().forceOpen();
    const headers = { kafka_replyTopic: `${topic}.reply`, kafka_correlationId: 'id' };
    await producer.send({
      topic,
      messages: ['1', '2'].map((value) => ({ value, headers, partition: 0 })),
    });
    await soon(() => expect(errors).toEqual(['circuit_open', 'circuit_open']));
    expect(upsets).toEqual([]);
  },
  PATIENCE_MS,
);
