import { createServer, type Socket } from 'node:net';
import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { HttpService } from '@nestjs/axios';
import { BadGatewayException, HttpException, ValidationPipe } from '@nestjs/common';
import axios from 'axios';
import { IsInt, validateOrReject } from 'class-validator';
import { Redis } from 'ioredis';
import pg from 'pg';
import { lastValueFrom } from 'rxjs';
import * as v from 'valibot';
import {
  CallTimeoutError,
  CircuitOpenError,
  RateLimitedError,
} from '../../../libs/resilience/src/core/errors.js';
import { isDependencyFailure } from '../../../libs/resilience/src/core/failures/failure-classification.js';
import { sqlError, startFakePostgres } from '../../support/fake-postgres.js';
import { freePort } from '../../support/free-port.js';
import { RedisServer } from '../../support/redis-server.js';
import { serve, startUpstream, type Behaviour } from '../../support/upstream.js';

async function verdictOn(work: () => unknown): Promise<'failure' | 'ignored' | 'no error'> {
  try {
    await work();
    return 'no error';
  } catch (error) {
    return isDependencyFailure(error) ? 'failure' : 'ignored';
  }
}

function abortedSoon(): AbortSignal {
  const controller = new AbortController();
  setTimeout(() => controller.abort(), 20);
  return controller.signal;
}

const strictJson = {
  responseType: 'json',
  transitional: { silentJSONParsing: false },
  proxy: false,
} as const;

const HTTP_CLIENTS: Record<string, (url: string, options?: object) => Promise<unknown>> = {
  async fetch(url, options) {
    const response = await fetch(url, options);
    if (!response.ok) throw Object.assign(new Error('Bad status'), { response });
    return response.json();
  },
  axios: (url, options) => axios.get(url, { ...strictJson, ...options }),
  '@nestjs/axios': (url, options) =>
    lastValueFrom(new HttpService(axios.create()).get(url, { ...strictJson, ...options })),
};

describe.each(Object.entries(HTTP_CLIENTS))('%s', (_name, get) => {
  it.each<[string, string, Behaviour]>([
    ['200', 'no error', 200],
    ['400', 'ignored', 400],
    ['404', 'ignored', 404],
    ['408', 'failure', 408],
    ['429', 'failure', 429],
    ['503', 'failure', 503],
    ['a reset', 'failure', (response) => response.socket.resetAndDestroy()],
    ['a close with no answer', 'failure', (response) => response.socket.end()],
    ['a body cut short', 'failure', (response) => response.write('[', () => response.destroy())],
    ['something other than HTTP', 'failure', (response) => response.socket.end('nonsense\r\n')],
    ['something other than JSON', 'failure', (response) => response.end('<html>')],
    [
      'bad gzip',
      'failure',
      (response) => response.setHeader('content-encoding', 'gzip').end('x'.repeat(30)),
    ],
    [
      'endless redirects',
      'failure',
      (response) => response.writeHead(302, { location: '/' }).end(),
    ],
  ])('%s: %s', async (_answer, verdict, behaviour) => {
    const { url } = await startUpstream(behaviour);
    expect(await verdictOn(() => get(url))).toBe(verdict);
  });

  it('a refused connection is a failure', async () => {
    const url = `http://127.0.0.1:${await freePort()}`;
    expect(await verdictOn(() => get(url))).toBe('failure');
  });

  it("a hang is a failure when a deadline ends it, and ignored when the caller's abort does", async () => {
    const { url } = await startUpstream('hang');
    expect(await verdictOn(() => get(url, { signal: AbortSignal.timeout(20) }))).toBe('failure');
    expect(await verdictOn(() => get(url, { signal: abortedSoon() }))).toBe('ignored');
  });

  it('a request that cannot be made is ignored', async () => {
    const { url } = await startUpstream();
    expect(await verdictOn(() => get('not a url'))).toBe('ignored');
    expect(await verdictOn(() => get(url.replace('http', 'htp')))).toBe('ignored');
    expect(await verdictOn(() => get(url, { headers: { 'a b': 'c' } }))).toBe('ignored');
  });
});

it("axios's own timeout is a failure", async () => {
  const { url } = await startUpstream('hang');
  expect(await verdictOn(() => HTTP_CLIENTS.axios(url, { timeout: 20 }))).toBe('failure');
});

describe('ioredis', () => {
  let server: RedisServer;
  beforeAll(async () => void (server = await RedisServer.start()));
  afterAll(() => server.stop());

  async function verdictAt(port: number, work: (client: Redis) => unknown, options = {}) {
    const settings = {
      maxRetriesPerRequest: 0,
      enableReadyCheck: false,
      disconnectTimeout: 0,
      ...options,
    };
    const client = new Redis(port, '127.0.0.1', settings).on('error', () => undefined);
    return verdictOn(() => work(client)).finally(() => client.disconnect());
  }

  it.each<[string, (client: Redis) => unknown]>([
    ['WRONGTYPE', (client) => client.set('a', 'x').then(() => client.lpush('a', 1))],
    ['not a number', (client) => client.set('a', 'x').then(() => client.incr('a'))],
    ['an unknown command', (client) => client.call('NOPE')],
    ['a broken script', (client) => client.eval('return nil + 1', 0)],
    ['an aborted transaction', (client) => client.multi().call('GET').exec()],
    [
      'BUSYGROUP',
      (client) => Promise.all([1, 2].map(() => client.xgroup('CREATE', 's', 'g', '$', 'MKSTREAM'))),
    ],
  ])('%s is ignored', async (_name, work) => {
    expect(await verdictAt(server.port, work)).toBe('ignored');
  });

  it.each([
    ['maxmemory', 1, 0],
    ['min-replicas-to-write', 1, 0],
  ])('a server that refuses writes over %s is a failure', async (setting, broken, mended) => {
    await server.client.config('SET', setting, broken);
    const verdict = await verdictAt(server.port, (client) => client.set('a', 1));
    await server.client.config('SET', setting, mended);
    expect(verdict).toBe('failure');
  });

  it.each<[string, (socket: Socket) => unknown]>([
    ['resets', (socket) => socket.resetAndDestroy()],
    ['hangs', () => undefined],
    ['answers badly', (socket) => socket.write('nonsense\r\n')],
  ])('a server that %s is a failure', async (_name, answer) => {
    const port = await serve(createServer((socket) => socket.on('data', () => answer(socket))));
    expect(await verdictAt(port, (client) => client.get('a'), { commandTimeout: 100 })).toBe(
      'failure',
    );
  });

  it.each([{}, { enableOfflineQueue: false }, { retryStrategy: null }])(
    'a refused connection is a failure with %j',
    async (options) => {
      expect(await verdictAt(await freePort(), (client) => client.get('a'), options)).toBe(
        'failure',
      );
    },
  );
});

describe('pg', () => {
  async function verdictAt(port: number, options = {}, query = 'SELECT 1') {
    const client = new pg.Client({ host: '127.0.0.1', port, user: 'app', ssl: false, ...options });
    client.on('error', () => undefined);
    const verdict = await verdictOn(() => client.connect().then(() => client.query(query)));
    client.connection.stream.destroy();
    return verdict;
  }

  it.each([
    ['22P02', 'ignored'],
    ['23505', 'ignored'],
    ['42601', 'ignored'],
    ['08006', 'failure'],
    ['40P01', 'failure'],
    ['53300', 'failure'],
    ['57014', 'failure'],
  ])('SQLSTATE %s: %s', async (sqlState, verdict) => {
    expect(await verdictAt(await startFakePostgres(sqlError(sqlState)))).toBe(verdict);
  });

  it.each<[string, (socket: Socket) => unknown]>([
    ['resets', (socket) => socket.resetAndDestroy()],
    ['hangs', () => undefined],
    ['answers badly', (socket) => socket.end('nonsense')],
  ])('a server that %s is a failure', async (_name, onQuery) => {
    expect(await verdictAt(await startFakePostgres(onQuery), { query_timeout: 100 })).toBe(
      'failure',
    );
  });

  it('a refused or silent connection is a failure', async () => {
    expect(await verdictAt(await freePort())).toBe('failure');
    expect(await verdictAt(await serve(createServer()), { connectionTimeoutMillis: 50 })).toBe(
      'failure',
    );
  });

  it('a query that is not one is ignored', async () => {
    expect(await verdictAt(await startFakePostgres(() => undefined), {}, null)).toBe('ignored');
  });
});

describe("the app's own errors", () => {
  class Order {
    @IsInt() amount: unknown = 'many';
  }
  const throwing = (error: unknown) => () => Promise.reject(error);
  const duplicate = Object.assign(new Error('duplicate key'), { code: '23505' });
  const ownCause = new Error('loop');
  ownCause.cause = ownCause;

  it.each<[string, string, () => unknown]>([
    ['a read from undefined', 'ignored', () => (undefined as any).field],
    ['a bad length', 'ignored', () => new Array(-1)],
    ['bad JSON', 'ignored', () => JSON.parse('{')],
    ['class-validator', 'ignored', () => validateOrReject(new Order())],
    [
      'ValidationPipe',
      'ignored',
      () => new ValidationPipe().transform({}, { type: 'body', metatype: Order }),
    ],
    ['valibot', 'ignored', () => v.parse(v.number(), 'many')],
    ['a 422', 'ignored', throwing(new HttpException('no', 422))],
    ['a nested rate limit', 'ignored', throwing(new RateLimitedError('inner', 1, '1/1s'))],
    ['a nested open circuit', 'ignored', throwing(new CircuitOpenError('inner', 1))],
    ['a wrapped constraint error', 'ignored', throwing(new Error('save', { cause: duplicate }))],
    ["Sequelize's wrapper", 'ignored', throwing({ original: duplicate })],
    ["MySQL's duplicate", 'ignored', throwing({ code: 'ER_DUP_ENTRY', sqlState: '23000' })],
    ["MongoDB's duplicate", 'ignored', throwing({ code: 11000 })],
    ["Prisma's duplicate", 'ignored', throwing({ code: 'P2002' })],
    ["Prisma's pool timeout", 'failure', throwing({ code: 'P2024' })],
    ['a nested timeout', 'failure', throwing(new CallTimeoutError('inner'))],
    [
      'a 502, whatever its cause',
      'failure',
      throwing(new BadGatewayException('x', { cause: duplicate })),
    ],
    ['an error that is its own cause', 'failure', throwing(ownCause)],
    ['thrown text', 'failure', throwing('down')],
    ['a thrown null', 'failure', throwing(null)],
    ['an object with no prototype', 'failure', throwing(Object.create(null))],
  ])('%s: %s', async (_name, verdict, work) => {
    expect(await verdictOn(work)).toBe(verdict);
  });
});
