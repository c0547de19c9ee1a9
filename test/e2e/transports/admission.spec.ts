import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Res } from '@nestjs/common';
import {
  contextHeaders,
  Deadline,
  Priority,
  ResilienceEvents,
  type ResilienceOptions,
} from 'nestjs-breakwater';
import { ResiliencePrometheusModule } from 'nestjs-breakwater/prometheus';
import { ManualClock, ResilienceTestingModule } from 'nestjs-breakwater/testing';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { deferred, eventually } from '../../support/wait.js';

describe.each(ADAPTERS)('on %s', (adapter) => {
  async function boot(resilience: ResilienceOptions = {}) {
    const clock = new ManualClock();
    const running: ReturnType<typeof deferred<void>>[] = [];
    const work = () => running[running.push(deferred()) - 1].promise;
    @Controller()
    class Shop {
      @Get('usual') usual() {
        return work();
      }
      @Get('other') other() {
        return contextHeaders();
      }
      @Get('events') async events(@Res() response) {
        const raw = response.raw ?? response;
        raw.write('data: first\n\n');
        await work();
        raw.end();
      }
      @Get('critical') @Priority('critical') critical() {
        return work();
      }
      @Get('open') @Deadline('1s', { admission: false }) open() {
        return work();
      }
    }
    const app = await bootApp({
      adapter,
      imports: [ResilienceTestingModule.forRoot({ clock }), ResiliencePrometheusModule.forRoot()],
      controllers: [Shop],
      resilience: {
        deadline: '1s',
        trustCallers: ['loopback'],
        trustProxy: false,
        shutdownTimeout: 0,
        ...resilience,
      },
    });
    const refusals = [];
    app
      .get(ResilienceEvents)
      .ofType('refusal')
      .subscribe(({ policy }) => refusals.push(policy));
    const send = (path: string, count: number, context?: string) =>
      Array.from({ length: count }, () =>
        app
          .request('GET', path, { headers: context ? { 'breakwater-context': context } : {} })
          .catch(() => undefined),
      );
    const untilRunning = (count: number) => eventually(() => expect(running).toHaveLength(count));
    const metric = async (name: string) =>
      Number(
        new RegExp(`${name}{route="Shop.usual"} (\\d+)`).exec(
          (await app.request('GET', '/metrics')).text,
        )[1],
      );
    const untilWaiting = (count: number) =>
      eventually(async () => expect(await metric('admission_waiting')).toBe(count));

    /** One quick answer, and then ten requests that miss their deadline. */
    async function overload(path: string, context?: string) {
      const [first] = send(path, 1);
      await untilRunning(1);
      running.pop().resolve();
      await first;
      const late = send(path, 10, context);
      await untilRunning(10);
      await clock.advance('1s');
      expect((await Promise.all(late)).map(({ status }) => status)).toEqual(Array(10).fill(504));
      running.length = 0;
    }
    return { app, clock, running, refusals, send, untilRunning, untilWaiting, metric, overload };
  }

  it('a route that misses its deadline lets a few in, and refuses the rest before they run', async () => {
    const { app, clock, running, refusals, send, untilWaiting, metric, overload } = await boot();
    await overload('/usual');
    const limit = await metric('admission_limit');
    const answers = send('/usual', limit + 3);
    await untilWaiting(3);
    running[0].resolve();
    await untilWaiting(2);
    expect((await app.request('GET', '/other')).status).toBe(200);
    await clock.advance(400);
    for (const run of running) run.resolve();
    const refused = (await Promise.all(answers)).filter(({ status }) => status !== 200);
    const refusal = { status: 503, headers: { 'retry-after': '1' }, body: { error: 'overloaded' } };
    expect(refused).toMatchObject([refusal, refusal]);
    expect([running.length, refusals.at(-1), await metric('admission_running')]).toEqual([
      limit + 1,
      'admission:Shop.usual',
      0,
    ]);
  });

  it('a waiter whose client leaves gives up its place, and a higher priority goes first', async () => {
    const { app, running, send, untilRunning, untilWaiting, metric, overload } = await boot();
    await overload('/usual');
    const limit = await metric('admission_limit');
    send('/usual', limit + 1);
    await untilWaiting(1);
    const client = new AbortController();
    app.request('GET', '/usual', { signal: client.signal }).catch(() => 'left');
    const [urgent] = send('/usual', 1, 'priority=high');
    await untilWaiting(3);
    client.abort();
    await untilWaiting(2);
    running[0].resolve();
    await untilRunning(limit + 1);
    running.at(-1).resolve();
    expect((await urgent).status).toBe(200);
  });

  it.each<{ name: string; path?: string; options?: ResilienceOptions; before?; after? }>([
    { name: 'a critical route', path: '/critical' },
    { name: 'a route that has turned it off', path: '/open' },
    { name: 'a module that has turned it off', options: { admission: false } },
    { name: 'a request that was admitted further up', after: 'admitted' },
    { name: "a route that has missed only its callers' deadlines", before: 'left=990' },
  ])('$name is never held back', async ({ path = '/usual', options, before, after }) => {
    const { send, untilRunning, overload } = await boot(options);
    await overload(path, before);
    send(path, 20, after);
    await untilRunning(20);
  });

  it('a stream that is written to the response has not missed its deadline', async () => {
    const { clock, running, send, untilRunning } = await boot();
    const [first] = send('/events', 1);
    await untilRunning(1);
    running.pop().resolve();
    await first;
    send('/events', 10);
    await untilRunning(10);
    await clock.advance('1s');
    send('/events', 20);
    await untilRunning(30);
    for (const run of running) run.resolve();
  });

  it('tells the next service that the request was admitted', async () => {
    const { app } = await boot();
    expect((await app.request('GET', '/other')).body['breakwater-context']).toMatch(/, admitted$/);
  });
});
