import type { Socket } from 'node:net';
import { describe, expect, it } from '@jest/globals';
import { CircuitRegistry, UpstreamRegistry, type UpstreamOptions } from 'nestjs-breakwater';
import { ManualClock, ResilienceTestingModule } from 'nestjs-breakwater/testing';
import { Agent } from 'undici';
import { bootApp } from '../../support/app.js';
import { answer, startReplica } from '../../support/replicas.js';
import { seededRandom } from '../../support/simulation.js';

/** One URL, whose connections are numbered as they come. Calls are 50 ms apart. */
async function boot(
  statusOf: (path: string, connection: number) => number,
  options: Partial<UpstreamOptions> = {},
) {
  const sockets: Socket[] = [];
  const replica = await startReplica((response, request) => {
    if (!sockets.includes(response.socket)) sockets.push(response.socket);
    answer(statusOf(request.url, sockets.indexOf(response.socket)))(response, request);
  });
  const clock = new ManualClock();
  const app = await bootApp({
    imports: [ResilienceTestingModule.forRoot({ clock })],
    resilience: { upstreams: { dep: { url: replica.url, ...options } } },
  });
  const dep = app.get(UpstreamRegistry).get('dep');
  const call = (path = '/', way: 'json' | 'fetch' = 'json', method = 'GET') => {
    clock.advanceSync(50);
    return dep[way](path, { method }).then(
      async (value: any) => (way === 'fetch' ? (await value.text(), value.status) : 200),
      (error) => error.upstreamStatus ?? error.code,
    );
  };
  return { clock, sockets, replica, call, circuit: () => app.get(CircuitRegistry).get('dep') };
}

it("a route that always fails refuses nobody else, and each call's attempts count once", async () => {
  const { call, circuit } = await boot((path) => (path === '/bad' ? 500 : 200));
  const random = seededRandom(1);
  const paths = [
    '/',
    '/',
    '/bad',
    '/',
    ...Array.from({ length: 400 }, () => (random() < 0.3 ? '/bad' : '/')),
  ];
  for (const path of paths) expect(await call(path)).toBe(path === '/' ? 200 : 500);
  expect(circuit().stats().failures).toBe(paths.filter((path) => path === '/bad').length);
});

describe.each([
  ['json', 'the global dispatcher', undefined],
  ['json', "the app's dispatcher", new Agent()],
  ['fetch', 'the global dispatcher', undefined],
] as const)('by %s, through %s', (way, _name, dispatcher) => {
  it('a read gets round a pod that fails, on a new connection', async () => {
    let isBroken = false;
    const { call, sockets } = await boot(
      (_path, connection) => (isBroken && connection < 2 ? 500 : 200),
      { dispatcher },
    );
    await call('/', way);
    isBroken = true;
    for (let n = 0; n < 50; n++) expect(await call('/', way)).toBe(200);
    expect(sockets.length).toBeLessThanOrEqual(5);
  });

  it('connections are renewed, so that new pods get traffic', async () => {
    const { call, clock, sockets } = await boot(() => 200, { dispatcher });
    for (let n = 0; n < 10; n++) await call('/', way);
    const first = [...sockets];
    clock.advanceSync('31s');
    for (let n = 0; n < 10; n++) await call('/', way);
    expect(first[0].destroyed).toBe(true);
    expect(sockets.length).toBeLessThanOrEqual(2 * first.length + 1);
  });
});

it('a POST that fails is not sent again, and connections are replaced at a bounded rate', async () => {
  const { call, replica, sockets } = await boot(() => 500, { circuit: false });
  for (let n = 0; n < 60; n++) await call('/', 'json', 'POST');
  expect(replica.requests).toHaveLength(60);
  expect(sockets.length).toBeLessThanOrEqual(42);
});

it.each([500, 503])(
  'a service that is down with %i opens its circuit, and is soon found well',
  async (status) => {
    let isDown = false;
    const { call, clock, circuit, replica } = await boot(() => (isDown ? status : 200), {
      retry: false,
    });
    for (let n = 0; n < 100; n++) await call();
    isDown = true;
    for (let n = 0; n < 70 && circuit().state === 'closed'; n++) await call();
    expect(replica.requests.length - 100).toBeLessThan(status === 500 ? 15 : 60);
    const before = replica.requests.length;
    for (let n = 0; n < 100; n++) await call();
    expect(replica.requests.length - before).toBeLessThan(45);
    isDown = false;
    clock.advanceSync(200);
    expect(await call()).toBe(200);
  },
);
