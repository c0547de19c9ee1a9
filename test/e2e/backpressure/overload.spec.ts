import { describe, expect, it, jest } from '@jest/globals';
import { Controller, Get } from '@nestjs/common';
import { OperationalRoute, Priority, RateLimit, RateLimiter } from 'nestjs-breakwater';
import { Runtime } from '../../../libs/resilience/src/nest/runtime.js';
import { ADAPTERS, bootApp, type TestApp } from '../../support/app.js';
import { countStatuses, statusesOf } from '../../support/http-client.js';
import { RawClient } from '../../support/raw-client.js';
import { eventually, sleep } from '../../support/wait.js';

/** Blocks the event loop as CPU-bound work does, without taking a core from other tests. */
function block(ms: number): void {
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
}

@Controller()
class Routes {
  @Get('report')
  @Priority('low')
  report() {
    return 'report';
  }

  @Get('search')
  @Priority('low')
  @RateLimit({ name: 'search', limit: 1000, window: '1m' })
  search() {
    return 'search';
  }

  @Get('checkout')
  @Priority('critical')
  checkout() {
    return 'checkout';
  }

  @Get('live')
  @OperationalRoute()
  live() {
    return 'up';
  }

  @Get('hog')
  @Priority('critical')
  hog() {
    block(60);
  }

  @Get('hang')
  hang() {
    return new Promise(() => undefined);
  }

  @Get('pause')
  pause() {
    block(1200);
  }
}

/** Keeps the loop full of requests that are never shed, until the function it gives is called. */
function saturate(request: TestApp['request']) {
  let going = true;
  const clients = [1, 2, 3].map(async () => {
    while (going) await request('GET', '/hog');
  });
  return () => ((going = false), Promise.all(clients));
}

describe.each(ADAPTERS)('overload, on %s', (adapter) => {
  it("goes by a trusted caller's priority, and by whether its request is under way", async () => {
    const resilience = { overload: true, trustCallers: 'loopback', trustProxy: false };
    const app = await bootApp({ adapter, controllers: [Routes], resilience });
    const admits = jest.spyOn(app.get(Runtime).overload, 'admits');
    const says = [
      ['/none', 'priority=critical'],
      ['/none', 'answered=1'],
      ['/report', 'priority=high'],
    ];
    for (const [path, context] of says) {
      await app.request('GET', path, { headers: { 'breakwater-context': context } });
    }
    expect(admits.mock.calls.flat()).toEqual(['high', 'high', 'low']);
  });

  it('sheds while the event loop is saturated, spares what is vital, and recovers', async () => {
    const overload = { maxEventLoopDelay: '10ms', after: '100ms' };
    const { request } = await bootApp({ adapter, controllers: [Routes], resilience: { overload } });
    const stop = saturate(request);
    try {
      const refusal = await eventually(async () => {
        const answer = await request('GET', '/report');
        expect(answer.status).toBe(503);
        return answer;
      });
      expect(refusal.body).toMatchObject({ statusCode: 503, error: 'overloaded' });
      expect(refusal.headers['retry-after']).toBe(`${refusal.body.retryAfterSeconds}`);
      const vital = Array(5).fill(['/checkout', '/live']).flat();
      const answers = await Promise.all(vital.map((path) => request('GET', path)));
      expect(countStatuses(answers)).toEqual({ 200: 10 });
    } finally {
      await stop();
    }
    await eventually(async () => {
      const answers = await Promise.all([1, 2, 3, 4, 5].map(() => request('GET', '/report')));
      expect(countStatuses(answers)).toEqual({ 200: 5 });
    });
  });

  it('still serves other clients beside a flood that a rate limit refuses', async () => {
    const overload = { maxEventLoopDelay: '1ms', after: '100ms' };
    const app = await bootApp({ adapter, controllers: [Routes], resilience: { overload } });
    const limiter = app.get(RateLimiter);
    await limiter.block('search', '127.0.0.1', '1m');
    const stop = saturate(app.request);
    let clients = 1;
    try {
      // Shedding can let any one request through, so a round that it spoils is played again.
      await eventually(async () => {
        const other = { from: `127.0.0.${++clients}` };
        await eventually(async () =>
          expect((await app.request('GET', '/report')).status).toBe(503),
        );
        expect(await statusesOf(app, 2, 'GET', '/search', other)).toEqual([503, 503]);
        expect((await limiter.peek('search', other.from)).remaining).toBe(1000);

        const flooder = await RawClient.connect(app.url);
        flooder.send('GET /search HTTP/1.1\r\nhost: localhost\r\n\r\n'.repeat(200));
        await eventually(async () =>
          expect((await flooder.answer()).match(/HTTP\/1.1 429/g)).toHaveLength(200),
        );
        flooder.close();
        expect(await statusesOf(app, 3, 'GET', '/search', other)).toEqual([200, 200, 503]);
      }, 30_000);
    } finally {
      await stop();
    }
  });

  it('sheds nothing while a cron job blocks the loop', async () => {
    const resilience = { overload: true };
    const { request } = await bootApp({ adapter, controllers: [Routes], resilience });
    await request('GET', '/report');
    const answers = [];
    const traffic = setInterval(() => answers.push(request('GET', '/report')), 50);
    await sleep(300);
    for (const ms of [200, 400, 100]) {
      block(ms);
      answers.push(...[1, 2, 3].map(() => request('GET', '/report')));
      await sleep(1);
    }
    await sleep(700);
    clearInterval(traffic);
    expect(countStatuses(await Promise.all(answers))).toEqual({ 200: answers.length });
  });

  it('counts no request as in flight once a client that pipelined ten has left', async () => {
    const app = await bootApp({ adapter, controllers: [Routes], resilience: { overload: true } });
    const { foreignWork } = app.get(Runtime).overload as any;
    const client = await RawClient.connect(app.url);
    client.sendHead('GET /report');
    for (let sent = 0; sent < 10; sent++) client.sendHead('GET /hang');
    await client.answer();
    await eventually(() => expect(foreignWork.inFlight).toBe(10));
    client.close();
    await eventually(() => expect(foreignWork.inFlight).toBe(0));
  });

  it('sheds nothing for a single long pause', async () => {
    const resilience = { overload: true };
    const { request } = await bootApp({ adapter, controllers: [Routes], resilience });
    const paths = ['/pause', ...Array(30).fill('/report')];
    const answers = await Promise.all(paths.map((path) => request('GET', path)));
    answers.push(await request('GET', '/report'));
    expect(countStatuses(answers)).toEqual({ 200: 32 });
  });
});
