import { get } from 'node:http';
import { describe, expect, it } from '@jest/globals';
import { BadGatewayException, Controller, Injectable } from '@nestjs/common';
import { ClientProxyFactory, MessagePattern, Transport } from '@nestjs/microservices';
import axios from 'axios';
import {
  CircuitBreaker,
  CircuitRegistry,
  RateLimit,
  ResilienceEvents,
  Retry,
} from 'nestjs-breakwater';
import { firstValueFrom } from 'rxjs';
import { bootApp } from '../../support/app.js';
import { boom, fine, outcomeOf } from '../../support/breaker-rig.js';
import { freePort } from '../../support/free-port.js';
import { startUpstream } from '../../support/upstream.js';
import { eventually, sleep } from '../../support/wait.js';

async function bootClient(retry: object = {}, circuit: object = {}) {
  @Injectable()
  class Client {
    @Retry(retry)
    @CircuitBreaker({ name: 'dep', ...circuit })
    async run(work: () => any) {
      return work();
    }
  }
  const app = await bootApp({ providers: [Client] });
  const events = [];
  app.get(ResilienceEvents).subscribe((event) => events.push(event));
  return {
    run: (work: () => any) => app.get(Client).run(work),
    circuit: app.get(CircuitRegistry).get('dep'),
    events: (type: string) => events.filter((event) => event.type === type),
  };
}

describe('a returned response', () => {
  it.each([
    [503, 3],
    [408, 3],
    [429, 3],
    [404, 1],
  ])('with status %i is fetched %i times, and the caller gets the last', async (status, runs) => {
    const upstream = await startUpstream((response) =>
      response.writeHead(status).end(`${upstream.calls}`),
    );
    const { run, circuit } = await bootClient({ backoff: 1 });
    const response = await run(() => fetch(upstream.url));
    expect([response.status, await response.text()]).toEqual([status, `${runs}`]);
    expect(circuit.stats().failures).toBe(runs > 1 ? runs : 0);
  });

  it('opens the circuit', async () => {
    const upstream = await startUpstream(503);
    const { run } = await bootClient({ attempts: 1 });
    const answers = [];
    for (let i = 0; i < 8; i++)
      answers.push(await outcomeOf(run(() => fetch(upstream.url)).then(({ status }) => status)));
    expect(answers).toEqual([...Array(5).fill(503), ...Array(3).fill('circuit_open')]);
  });

  it.each<[string, (url: string) => Promise<unknown>]>([
    ['fetch', (url) => fetch(url)],
    ['node:http', (url) => new Promise((resolve) => get(url, resolve))],
    [
      'axios',
      (url) => axios.get(url, { proxy: false, responseType: 'stream', validateStatus: null }),
    ],
    ['an error of axios', (url) => axios.get(url, { proxy: false, responseType: 'stream' })],
  ])('of %s gives up its connection when it is dropped', async (_name, request) => {
    const upstream = await startUpstream((response) => response.writeHead(503).write('never ends'));
    const { run } = await bootClient({ backoff: 1 });
    const kept = [];
    await outcomeOf(run(() => (kept.push(request(upstream.url)), kept.at(-1))));
    await eventually(() => expect([upstream.calls, upstream.hanging.size]).toEqual([3, 1]));
  });

  it('gets a fallback after the last attempt, and is then released', async () => {
    const upstream = await startUpstream((response) => response.writeHead(502).write('never ends'));
    const fallback = (_work, error) => `${error.name} ${error.response.status}`;
    const { run } = await bootClient({ backoff: 1 }, { fallback });
    expect(await run(() => fetch(upstream.url))).toBe('FailedResultError 502');
    await eventually(() => expect([upstream.calls, upstream.hanging.size]).toEqual([3, 0]));
  });

  it('is not retried against the will of retryIf', async () => {
    const upstream = await startUpstream(503);
    const { run } = await bootClient({ retryIf: (error) => error.code === 'ECONNREFUSED' });
    expect([(await run(() => fetch(upstream.url))).status, upstream.calls]).toEqual([503, 1]);
  });
});

describe('isFailureResult', () => {
  const isFailureResult = (value) => value.busy;
  const answers = () => {
    let runs = 0;
    return () => ({ busy: ++runs < 3, runs });
  };

  it('on a breaker counts a value as a failure, and a retry follows it', async () => {
    const { run, circuit } = await bootClient({ backoff: 1 }, { isFailureResult });
    expect(await run(answers())).toEqual({ busy: false, runs: 3 });
    expect(await run(() => undefined)).toBeUndefined();
    expect(circuit.stats()).toMatchObject({ failures: 2, successes: 2 });
  });

  it("calls no method of the app's own value", async () => {
    const order = {
      busy: true,
      status: 'pending',
      cancelled: 0,
      cancel: async () => order.cancelled++,
    };
    await (await bootClient({ backoff: 1, isFailureResult })).run(() => order);
    expect(order.cancelled).toBe(0);
  });

  it('on a retry leaves the circuit alone', async () => {
    const { run, circuit } = await bootClient({ backoff: 1, attempts: 2, isFailureResult });
    expect(await run(answers())).toEqual({ busy: true, runs: 2 });
    expect(circuit.stats()).toMatchObject({ failures: 0, successes: 2 });
  });
});

it('tells onRetry and the event stream of each retry, and reports an onRetry that throws', async () => {
  const told = [];
  const onRetry = async (retry) => {
    told.push(retry);
    throw new Error('broken hook');
  };
  const { run, events } = await bootClient({ backoff: { min: 5, max: 5 }, onRetry });
  expect(await outcomeOf(run(boom))).toBe('boom');
  const expected = [1, 2].map((attempt) => ({ attempt, delayMs: 5, error: { message: 'boom' } }));
  expect(told).toMatchObject(expected);
  expect(events('retry')).toMatchObject(
    expected.map((retry) => ({ ...retry, policy: 'Client.run' })),
  );
  expect(events('failure').map(({ error }) => error.message)).toEqual([
    'broken hook',
    'broken hook',
  ]);
});

it('makes six attempts on an idle app', async () => {
  const { run, circuit } = await bootClient(
    { attempts: 6, backoff: 0 },
    { consecutiveFailures: false, volumeThreshold: 9 },
  );
  await outcomeOf(run(boom));
  expect(circuit.stats().failures).toBe(6);
});

describe('a provider that answers 429 with Retry-After: 1 for 0.9 s', () => {
  it.each([
    [8, 0, 'thrown'],
    [8, 0, 'returned'],
    [8, 0, 'as the cause of a 502'],
    [8, 100, 'thrown'],
    [4, 0, 'returned'],
  ])('fails none of %i calls, %i ms apart, with the response %s', async (calls, apartMs, how) => {
    let mendsAt: number;
    const upstream = await startUpstream((response) => {
      mendsAt ??= Date.now() + 900;
      response.writeHead(Date.now() < mendsAt ? 429 : 200, { 'Retry-After': '1' }).end();
    });
    const { run, circuit } = await bootClient();
    const request = async () => {
      if (how === 'thrown') return axios.get(upstream.url, { proxy: false });
      const response = await fetch(upstream.url);
      if (how === 'returned' || response.ok) return response;
      throw new BadGatewayException('The provider refused', { cause: response });
    };
    const answers = Array.from({ length: calls }, async (_, index) => {
      await sleep(index * apartMs);
      return (await run(request)).status;
    });
    expect(await Promise.all(answers)).toEqual(Array(calls).fill(200));
    expect(circuit.stats()).toMatchObject({ state: 'closed', shortCircuited: 0 });
  });
});

it("waits as long as another service's refusal asks, through a ClientProxy", async () => {
  @Controller()
  class Remote {
    @MessagePattern('ping')
    @RateLimit({ limit: 1, window: '2s', algorithm: 'token-bucket', key: 'global' })
    ping() {
      return 'pong';
    }
  }
  const tcp = {
    transport: Transport.TCP,
    options: { host: '127.0.0.1', port: await freePort() },
  } as const;
  await bootApp({
    controllers: [Remote],
    prepare: (app) => (
      app.connectMicroservice(tcp, { inheritAppConfig: true }),
      app.startAllMicroservices()
    ),
  });
  const { run, events } = await bootClient();
  const proxy = ClientProxyFactory.create(tcp);
  const ping = () => run(() => firstValueFrom(proxy.send('ping', {})));
  try {
    expect(await Promise.all([ping(), ping()])).toEqual(['pong', 'pong']);
  } finally {
    proxy.close();
  }
  expect(events('retry')).toMatchObject([{ attempt: 1, delayMs: 2000 }]);
});

it('spends no permit of a paced provider on an attempt that an open circuit refuses', async () => {
  @Injectable()
  class Paced {
    @RateLimit({ limit: 2, window: '1h', wait: '1s' })
    @Retry({ backoff: 1 })
    @CircuitBreaker({ name: 'dep', consecutiveFailures: 1 })
    async run(work: () => Promise<unknown>) {
      return work();
    }
  }
  const app = await bootApp({ providers: [Paced] });
  const run = (work) => outcomeOf(app.get(Paced).run(work));
  expect([await run(boom), await run(fine)]).toEqual(['circuit_open', 'circuit_open']);
  app.get(CircuitRegistry).get('dep').reset();
  expect([await run(fine), await run(fine)]).toEqual(['fine', 'rate_limited']);
});
