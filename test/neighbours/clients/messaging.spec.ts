import * as grpc from '@grpc/grpc-js';
import { afterEach, describe, expect, it } from '@jest/globals';
import * as nats3 from '@nats-io/transport-node';
import amqp from 'amqplib';
import kafkajs from 'kafkajs';
import * as nats2 from 'nats';
import { retryAfterMs } from '../../../libs/resilience/src/core/failures/retry-after.js';
import { freePort } from '../../support/free-port.js';
import { startAmqp, startKafka, startNats } from './support/broker-servers.js';
import { expectVerdict, type Verdict } from './support/verdicts.js';

const ignore = () => undefined;
const closers: (() => unknown)[] = [];
afterEach(() => Promise.allSettled(closers.splice(0).map(async (close) => close())));

describe('gRPC', () => {
  const path = '/Echo/Say';
  const same = (bytes: Buffer) => bytes;
  const method = {
    path,
    requestStream: false,
    responseStream: false,
    requestDeserialize: same,
    responseSerialize: same,
  };

  async function start(say: grpc.handleUnaryCall<Buffer, Buffer>) {
    const server = new grpc.Server({ 'grpc.max_receive_message_length': 100 });
    server.addService({ say: method } as any, { say });
    closers.push(() => server.forceShutdown());
    const port = await new Promise<number>((resolve, reject) =>
      server.bindAsync('127.0.0.1:0', grpc.ServerCredentials.createInsecure(), (error, bound) =>
        error ? reject(error) : resolve(bound),
      ),
    );
    return { server, port };
  }

  function say(
    port: number,
    text: unknown = 'a',
    options = {},
    onStart?: (call: grpc.ClientUnaryCall) => void,
  ) {
    const client = new grpc.Client(`ipv4:127.0.0.1:${port}`, grpc.credentials.createInsecure());
    closers.push(() => client.close());
    return new Promise((resolve, reject) => {
      const call = client.makeUnaryRequest(
        path,
        (it: any) => Buffer.from(it),
        same,
        text,
        options,
        (error, reply) => (error ? reject(error) : resolve(reply)),
      );
      onStart?.(call);
    });
  }

  it.each<[string, Verdict]>([
    ['CANCELLED', 'ignored'],
    ['INVALID_ARGUMENT', 'ignored'],
    ['NOT_FOUND', 'ignored'],
    ['ALREADY_EXISTS', 'ignored'],
    ['PERMISSION_DENIED', 'ignored'],
    ['FAILED_PRECONDITION', 'ignored'],
    ['ABORTED', 'ignored'],
    ['OUT_OF_RANGE', 'ignored'],
    ['UNAUTHENTICATED', 'ignored'],
    ['UNKNOWN', 'failure'],
    ['DEADLINE_EXCEEDED', 'failure'],
    ['RESOURCE_EXHAUSTED', 'failure'],
    ['UNIMPLEMENTED', 'failure'],
    ['INTERNAL', 'failure'],
    ['UNAVAILABLE', 'failure'],
    ['DATA_LOSS', 'failure'],
  ])('%s: %s', async (name, verdict) => {
    const { port } = await start((_call, reply) =>
      reply({ code: grpc.status[name], details: 'no' }),
    );
    await expectVerdict(verdict, RegExp(name), () => say(port));
  });

  it.each([
    ['retry-after', '2', 2000],
    ['grpc-retry-pushback-ms', '250', 250],
  ])('the pause is read from %s', async (key, value, pauseMs) => {
    const metadata = new grpc.Metadata();
    metadata.set(key, value);
    const { port } = await start((_call, reply) => reply({ code: 8, details: 'no', metadata }));
    expect(retryAfterMs(await expectVerdict('failure', /EXHAUSTED/, () => say(port)))).toBe(
      pauseMs,
    );
  });

  it("the caller's cancellation, and a message that is too large or not one, are ignored", async () => {
    const { port } = await start(ignore);
    await expectVerdict('ignored', /CANCELLED/, () => say(port, 'a', {}, (call) => call.cancel()));
    await expectVerdict('ignored', /larger than/, () => say(port, 'a'.repeat(200)));
    await expectVerdict('ignored', /serialization/, () => say(port, 1));
  });

  it('a deadline, a server that goes down, and no server are failures', async () => {
    const hanging = await start(ignore);
    await expectVerdict('failure', /DEADLINE/, () =>
      say(hanging.port, 'a', { deadline: Date.now() + 20 }),
    );
    const dying = await start(() => dying.server.forceShutdown());
    await expectVerdict('failure', /CANCELLED|UNAVAILABLE/, () => say(dying.port));
    await expectVerdict('failure', /ECONNREFUSED/, async () => say(await freePort()));
  });
});

describe('amqplib', () => {
  async function declare(port: number) {
    const connection = (await amqp.connect(`amqp://127.0.0.1:${port}`)).on('error', ignore);
    return (await connection.createChannel()).on('error', ignore).assertQueue('orders');
  }

  it.each<[number, string, Verdict]>([
    [403, 'ACCESS_REFUSED', 'ignored'],
    [404, 'NOT_FOUND - no queue', 'ignored'],
    [406, 'PRECONDITION_FAILED', 'ignored'],
    [404, 'NOT_FOUND - home node is down or inaccessible', 'failure'],
    [320, 'CONNECTION_FORCED', 'failure'],
    [541, 'INTERNAL_ERROR', 'failure'],
  ])('%i %s: %s', async (code, text, verdict) => {
    const port = await startAmqp(code, text);
    await expectVerdict(verdict, RegExp(`${text}|Channel ended`), () => declare(port));
  });

  it('a refused connection is a failure', () =>
    expectVerdict('failure', /ECONNREFUSED/, async () => declare(await freePort())));
});

describe('KafkaJS', () => {
  async function send(port: number, message: any = { value: 'a' }) {
    const retry = { retries: 0, initialRetryTime: 1 };
    const kafka = new kafkajs.Kafka({
      brokers: [`127.0.0.1:${port}`],
      logLevel: kafkajs.logLevel.NOTHING,
      retry,
    });
    const producer = kafka.producer({ retry });
    closers.push(() => producer.disconnect());
    await producer.connect();
    return producer.send({ topic: 'orders', messages: [message] });
  }

  it.each<[number, string, Verdict]>([
    [3, 'UNKNOWN_TOPIC_OR_PARTITION', 'ignored'],
    [10, 'MESSAGE_TOO_LARGE', 'ignored'],
    [17, 'INVALID_TOPIC_EXCEPTION', 'ignored'],
    [29, 'TOPIC_AUTHORIZATION_FAILED', 'ignored'],
    [5, 'LEADER_NOT_AVAILABLE', 'failure'],
    [8, 'BROKER_NOT_AVAILABLE', 'failure'],
    [20, 'NOT_ENOUGH_REPLICAS_AFTER_APPEND', 'failure'],
  ])('%i %s: %s', async (code, type, verdict) => {
    const port = await startKafka(code);
    await expectVerdict(verdict, RegExp(type), () => send(port));
  });

  it('a message with no value is ignored', async () => {
    const port = await startKafka(0);
    await expectVerdict('ignored', /without value/, () => send(port, {}));
  });

  it('a refused connection is a failure', () =>
    expectVerdict('failure', /ECONNREFUSED/, async () => send(await freePort())));
});

describe.each([
  ['nats 2', nats2],
  ['@nats-io/transport-node 3', nats3],
])('%s', (_name, library: any) => {
  async function connect(port: number) {
    const connection = await library.connect({ servers: `127.0.0.1:${port}`, reconnect: false });
    closers.push(() => connection.close());
    return connection;
  }
  const request = async (port: number, timeout = 30_000) =>
    (await connect(port)).request('orders', 'a', { timeout });

  it('a bad subject and a message that is too large are ignored', async () => {
    const connection = await connect(await startNats('hang'));
    await expectVerdict('ignored', /subject/i, () => connection.publish('', 'a'));
    await expectVerdict('ignored', /max_payload/i, () =>
      connection.publish('orders', 'a'.repeat(200)),
    );
  });

  it('no responders, no answer and no server are failures', async () => {
    await expectVerdict('failure', /503|no responders/, async () =>
      request(await startNats('no responders')),
    );
    await expectVerdict('failure', /timeout/i, async () => request(await startNats('hang'), 20));
    await expectVerdict('failure', /refused/i, async () => request(await freePort()));
  });
});
