import { randomUUID } from 'node:crypto';
import { afterAll, afterEach, beforeAll, describe, expect, it } from '@jest/globals';
import {
  applyDecorators,
  Catch,
  Controller,
  Injectable,
  UseFilters,
  type ArgumentsHost,
} from '@nestjs/common';
import {
  ClientProxyFactory,
  Ctx,
  EventPattern,
  MessagePattern,
  Payload,
  RmqRecordBuilder,
  Transport,
} from '@nestjs/microservices';
import amqp from 'amqplib';
import {
  Backpressure,
  CircuitBreaker,
  CircuitRegistry,
  contextHeaders,
  Policies,
  RateLimit,
  remainingTime,
  ResilienceEvents,
} from 'nestjs-breakwater';
import { ManualClock, ResilienceTestingModule } from 'nestjs-breakwater/testing';
import { firstValueFrom, throwError, timeout } from 'rxjs';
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

const clients: { close(): unknown }[] = [];
afterEach(() => Promise.all(clients.splice(0).map((client) => client.close())));

interface Setup {
  noAck: boolean;
  pattern?: (name: string) => MethodDecorator;
  onHandler?: MethodDecorator;
  onProvider?: MethodDecorator;
  acksFirst?: boolean;
  clock?: ManualClock;
}

async function boot(setup: Setup) {
  const { noAck, pattern = EventPattern, onHandler = none, onProvider = none, acksFirst } = setup;
  const [handled, channels] = [[], []];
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
    @pattern('sent') @onHandler async handle(@Payload() id: number, @Ctx() context: any) {
      const ack = () => context.getChannelRef().ack(context.getMessage());
      channels.push(context.getChannelRef());
      if (!noAck && acksFirst) ack();
      await this.mailer.send(id);
      if (!noAck && !acksFirst) ack();
      return 'sent';
    }
  }
  const queue = randomUUID();
  const options = { urls: [rabbit.url], queue, noAck, prefetchCount: 10 };
  const app = await bootApp({
    imports: setup.clock ? [ResilienceTestingModule.forRoot({ clock: setup.clock })] : [],
    controllers: [Listener],
    providers: [Mailer],
    prepare: (nest) => nest.connectMicroservice({ transport: Transport.RMQ, options }),
  });
  await app.app.startAllMicroservices();
  const events = [];
  app.get(ResilienceEvents).subscribe((event) => events.push(event));
  const channel = await connection.createChannel();
  const client = ClientProxyFactory.create({
    transport: Transport.RMQ,
    options: { urls: [rabbit.url], queue },
  });
  clients.push(client);
  return {
    /** Gives the answer, or the code of the refusal. */
    ask: (data: number) =>
      firstValueFrom(client.send('sent', data).pipe(timeout(5000))).catch(
        (error) => error.error ?? error,
      ),
    app,
    handled,
    channels,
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
  async function bootOpen(options: Setup) {
    const rig = await boot({
      ...options,
      [place]: CircuitBreaker({ name: 'mail', resetTimeout: '1s' }),
    });
    const circuit = rig.app.get(CircuitRegistry).get('mail');
    await circuit.forceOpen();
    rig.emit(1);
    return { ...rig, circuit };
  }

  it.each([
    ['@EventPattern', EventPattern],
    ['@MessagePattern', MessagePattern],
  ])('holds an event for %s through an hour, with three deliveries', async (_name, pattern) => {
    const clock = new ManualClock();
    const { circuit, count, handled } = await bootOpen({ noAck: false, pattern, clock });
    for (const deliveries of [1, 2, 3]) {
      await eventually(() => expect(count('refusal')).toBe(deliveries));
      await clock.advance(deliveries < 3 ? '26m' : '8m');
    }
    circuit.reset();
    await eventually(() => expect(handled).toEqual([1]));
    expect([count('refusal'), count('failure')]).toEqual([3, 0]);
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
  ])('keeps an event that the broker no longer has, with %j', async (options) => {
    const clock = new ManualClock();
    const { circuit, count, handled } = await bootOpen({ ...options, clock });
    await eventually(() => expect(count('refusal')).toBe(1));
    await clock.advance('1h');
    circuit.reset();
    await eventually(() => expect(handled).toEqual([1]));
  });
});

it('an event whose channel closes as it waits is left to its next delivery', async () => {
  const onProvider = CircuitBreaker({ name: 'mail' });
  const { app, emit, count, channels, handled, stored } = await boot({ noAck: false, onProvider });
  const circuit = app.get(CircuitRegistry).get('mail');
  circuit.forceOpen();
  emit(1);
  await eventually(() => expect(count('refusal')).toBe(1));
  await channels[0].close();
  await eventually(async () => expect(await stored()).toBe(1));
  circuit.reset();
  await app.close();
  expect(handled).toEqual([]);
});

describe('requests with noAck: false', () => {
  const once = () => RateLimit({ limit: 1, window: '1h' });

  @Catch()
  class AcknowledgesLate {
    async catch(error: any, host: ArgumentsHost) {
      const context = host.switchToRpc().getContext();
      await sleep(10);
      context.getChannelRef().ack(context.getMessage());
      return throwError(() => error.getError());
    }
  }

  it.each<[string, Partial<Setup>]>([
    ['on the handler', { onHandler: once() }],
    ['on a provider', { onProvider: once() }],
    ['after the handler has acknowledged', { onProvider: once(), acksFirst: true }],
    [
      'with a filter that acknowledges',
      { onHandler: applyDecorators(once(), UseFilters(AcknowledgesLate)) },
    ],
  ])(
    'more than prefetchCount are refused %s, and none stays with the broker',
    async (_name, setup) => {
      const { app, ask, stored } = await boot({ noAck: false, pattern: MessagePattern, ...setup });
      expect(await ask(0)).toBe('sent');
      expect(await Promise.all(NUMBERS.map(ask))).toEqual(NUMBERS.map(() => 'rate_limited'));
      expect(await ask(0)).toBe('rate_limited');
      await app.close();
      expect(await stored()).toBe(0);
    },
  );

  it('a handler that acknowledges after its timeout does not close the channel', async () => {
    const onHandler = Backpressure({ concurrency: 1, timeout: 1 });
    const { app, ask, stored } = await boot({ noAck: false, pattern: MessagePattern, onHandler });
    for (const id of NUMBERS) expect(await ask(id)).toBe('timeout');
    await app.close();
    expect(await stored()).toBe(0);
  });
});

it('a request carries its time left to a handler that trusts it', async () => {
  @Controller()
  class Clock {
    @MessagePattern('left') left() {
      return Math.ceil((remainingTime() ?? 0) / 60_000);
    }
  }
  const broker = {
    transport: Transport.RMQ,
    options: { urls: [rabbit.url], queue: randomUUID() },
  } as const;
  const app = await bootApp({
    controllers: [Clock],
    resilience: { trustCallers: (payload) => payload === 'ours' },
    prepare: (nest) => nest.connectMicroservice(broker),
  });
  await app.app.startAllMicroservices();
  const client = ClientProxyFactory.create(broker);
  clients.push(client);
  const ask = app.get(Policies).wrap({ deadline: '2m' }, async (payload: string) => {
    const record = new RmqRecordBuilder(payload).setOptions({ headers: contextHeaders() }).build();
    return firstValueFrom(client.send('left', record));
  });
  expect([await ask('ours'), await ask('theirs')]).toEqual([2, 0]);
});
