import { createServer } from 'node:net';
import { afterAll, afterEach, beforeAll, describe, it } from '@jest/globals';
import * as bullmq from 'bullmq';
import * as bullmq5 from 'bullmq5';
import { Redis } from 'ioredis';
import { createClient } from 'redis';
import { freePort } from '../../support/free-port.js';
import { RedisServer } from '../../support/redis-server.js';
import { serve } from '../../support/upstream.js';
import { expectVerdict } from './support/verdicts.js';

let server: RedisServer;
beforeAll(async () => void (server = await RedisServer.start()));
afterAll(() => server.stop());

const closers: (() => unknown)[] = [];
afterEach(async () => {
  for (const close of closers.splice(0)) close();
  await server.client.config('SET', 'maxmemory', 0);
});

async function nodeRedis(port: number) {
  const client = createClient({ socket: { host: '127.0.0.1', port, reconnectStrategy: false } });
  await client.on('error', () => undefined).connect();
  closers.push(() => client.destroy());
  return client;
}

async function ioredis(port: number) {
  const client = new Redis(port, '127.0.0.1', { lazyConnect: true, retryStrategy: null });
  await client.on('error', () => undefined).connect();
  closers.push(() => client.disconnect());
  return client;
}

describe.each<[string, (port: number) => Promise<any>]>([
  ['node-redis', nodeRedis],
  ['ioredis', ioredis],
])('%s', (_name, connect) => {
  it('a command on the wrong type is ignored', async () => {
    await server.client.lpush('list', 1);
    await expectVerdict('ignored', /WRONGTYPE/, async () =>
      (await connect(server.port)).get('list'),
    );
  });

  it('a full server is a failure, in a transaction too', async () => {
    const client = await connect(server.port);
    await server.client.config('SET', 'maxmemory', 1);
    await expectVerdict('failure', /OOM/, () => client.set('a', '1'));
    await expectVerdict('failure', /OOM|EXECABORT/, () => client.multi().set('a', '1').exec());
  });

  it('a refused connection is a failure', () =>
    expectVerdict('failure', /ECONNREFUSED|closed/, async () => connect(await freePort())));
});

it("ioredis's AbortError, for a pipeline that a lost connection cut short, is a failure", async () => {
  const port = await serve(
    createServer((socket) => socket.once('data', () => socket.end('+OK\r\n'))),
  );
  const client = new Redis(port, '127.0.0.1', {
    lazyConnect: true,
    enableReadyCheck: false,
    disableClientInfo: true,
    protocol: 2,
  });
  closers.push(() => client.disconnect());
  await client.on('error', () => undefined).connect();
  const [, [error]] = await client.pipeline().set('a', 1).get('a').exec();
  await expectVerdict('failure', /AbortError/, () => Promise.reject(error));
});

describe('node-redis', () => {
  it.each<[string, RegExp, (client: any) => unknown]>([
    [
      'a bad command in a transaction',
      /MultiErrorReply/,
      (client) => client.multi().set('a', 'x').incr('a').exec(),
    ],
    ['an abort', /aborted/, (client) => client.withAbortSignal(AbortSignal.abort()).get('a')],
    [
      'a watched key that changed',
      /WatchError/,
      async (client) => {
        await client.watch('a');
        await server.client.set('a', 2);
        await client.multi().get('a').exec();
      },
    ],
  ])('%s is ignored', (_name, sign, work) =>
    expectVerdict('ignored', sign, async () => work(await nodeRedis(server.port))),
  );
});

describe.each([
  ['BullMQ 6', bullmq],
  ['BullMQ 5', bullmq5],
])('%s', (_name, library: any) => {
  it.each([
    'DelayedError',
    'WaitingError',
    'WaitingChildrenError',
    'RateLimitError',
    'UnrecoverableError',
  ])('%s is ignored', (name) =>
    expectVerdict('ignored', RegExp(name), () => Promise.reject(new library[name]())),
  );

  it('an add that Redis has no room for is a failure', async () => {
    const queue = new library.Queue('mail', {
      connection: { host: '127.0.0.1', port: server.port },
    });
    await queue.add('first', {});
    await server.client.config('SET', 'maxmemory', 1);
    await expectVerdict('failure', /OOM/, () => queue.add('second', {})).finally(() =>
      queue.close(),
    );
  });
});
