import { AsyncLocalStorage } from 'node:async_hooks';
import { PassThrough, Readable } from 'node:stream';
import { describe, expect, it, jest } from '@jest/globals';
import {
  BadGatewayException,
  BadRequestException,
  ParseIntPipe,
  UseGuards,
  Controller,
  Get,
  Injectable,
  Query,
  Res,
  Sse,
  StreamableFile,
} from '@nestjs/common';
import { Cron, ScheduleModule } from '@nestjs/schedule';
import {
  Backpressure,
  CircuitBreaker,
  CircuitOpenError,
  QueueRegistry,
  RateLimit,
  RateLimiter,
  ResilienceEvents,
  Retry,
} from 'nestjs-breakwater';
import { ManualClock, ResilienceTestingModule } from 'nestjs-breakwater/testing';
import { concat, defer, finalize, NEVER, of, throwError } from 'rxjs';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { RawClient } from '../../support/raw-client.js';
import { routeWith } from '../../support/route-with.js';
import { eventually } from '../../support/wait.js';

describe.each(ADAPTERS)('on %s', (adapter) => {
  describe('a streamed response', () => {
    async function boot() {
      const sources: PassThrough[] = [];
      const open = () => sources[sources.push(new PassThrough()) - 1];
      @Controller()
      @Backpressure({ name: 'files', concurrency: 2, maxDepth: 1000, maxWait: false })
      class Files {
        @Get('file') async file() {
          return new StreamableFile(open());
        }
        @Get('pipe') async pipe(@Res() response: any) {
          open().pipe(response.raw ?? response);
        }
      }
      const app = await bootApp({ adapter, controllers: [Files] });
      const holds = (running: number, depth: number) =>
        eventually(async () =>
          expect(await app.get(QueueRegistry).get('files').stats()).toMatchObject({
            running,
            depth,
          }),
        );
      return { app, sources, holds };
    }

    it.each(['/file', '/pipe'])('holds its slot until %s has been sent', async (path) => {
      const { app, sources, holds } = await boot();
      const answers = Promise.all([1, 2, 3, 4].map(() => app.request('GET', path)));
      await holds(2, 2);
      expect(sources).toHaveLength(2);
      for (const source of [...sources]) source.end('data');
      await holds(2, 0);
      for (const source of sources.slice(2)) source.end('data');
      expect((await answers).map(({ text }) => text)).toEqual(Array(4).fill('data'));
      await holds(0, 0);
    });

    it.each(['/file', '/pipe'])(
      'releases all of a client that pipelines 500 requests for %s and hangs up',
      async (path) => {
        const { app, sources, holds } = await boot();
        const client = await RawClient.connect(app.url);
        client.send(`GET ${path} HTTP/1.1\r\nhost: localhost\r\n\r\n`.repeat(500));
        await holds(2, 498);
        client.close();
        await holds(0, 0);
        if (path === '/file') expect(sources.filter(({ destroyed }) => !destroyed)).toEqual([]);
      },
    );
  });

  it('cuts the response of a handler that fails after it began, with no retry', async () => {
    let runs = 0;
    @Controller()
    class Report {
      @Get() @Retry() async read(@Res() response: any) {
        runs++;
        await new Promise((written) => (response.raw ?? response).write('1 2 ', written));
        throw new Error('connection lost');
      }
    }
    const app = await bootApp({ adapter, controllers: [Report] });
    await expect(app.request('GET', '/')).rejects.toThrow('aborted');
    expect(runs).toBe(1);
  });

  describe('a fallback on a handler that takes the response', () => {
    async function answerWith(fallback: (response: any) => unknown, passthrough = false) {
      @Controller()
      class Report {
        @Get() @CircuitBreaker({ fallback }) async read(@Res({ passthrough }) _response: unknown) {
          throw new BadGatewayException();
        }
      }
      const app = await bootApp({ adapter, controllers: [Report] });
      const logged = [];
      app
        .get(ResilienceEvents)
        .ofType('failure')
        .subscribe(({ error }) => logged.push((error as Error).message));
      return { ...(await app.request('GET', '/')), logged };
    }

    it.each([{ cached: true }, null])(
      'gives the error, and says why, if it returns %j',
      async (value) => {
        expect(await answerWith(() => value)).toMatchObject({
          status: 502,
          logged: [expect.stringMatching(/Report.read.*fallback sent nothing.*@Res/)],
        });
      },
    );

    it.each([
      ['sends', (response) => response.send('cached'), false],
      ['pipes', (response) => Readable.from(['cached']).pipe(response.raw ?? response), false],
      ['sends later', (response) => void setImmediate(() => response.send('cached')), false],
      ['returns, with passthrough', () => 'cached', true],
    ])('answers if it %s', async (_how, fallback, passthrough) => {
      const answer = await answerWith(fallback, passthrough);
      expect(answer).toMatchObject({ status: 200, text: 'cached', logged: [] });
    });
  });

  it('retries an event stream that fails before its first event', async () => {
    let runs = 0;
    @Controller()
    class Feed {
      @Sse() @Retry() read() {
        return defer(() => (runs++ ? of({ data: 'news' }) : throwError(() => new Error('down'))));
      }
    }
    const app = await bootApp({ adapter, controllers: [Feed] });
    expect((await app.request('GET', '/')).text).toContain('data: news');
  });

  describe('actualCost', () => {
    let hasLeft: boolean;
    const usage = (tokens: number) => ({ data: { tokens } });
    @Controller()
    @RateLimit({
      name: 'tokens',
      limit: 1000,
      window: '1h',
      cost: 500,
      actualCost: (last) => (typeof last === 'string' ? JSON.parse(last) : last).data.tokens,
    })
    class Chat {
      @Get('reply') reply(@Query('fail') fails: string) {
        if (fails) throw new BadRequestException();
        return usage(30);
      }
      @Get('observable') observable() {
        return of(usage(10), usage(30));
      }
      @Sse('events') events() {
        return of(usage(10), usage(30));
      }
      @Sse('queued') @Backpressure() async queued() {
        return of(usage(10), usage(30));
      }
      @Get('lines') @Backpressure() async *lines() {
        yield JSON.stringify(usage(10));
        yield JSON.stringify(usage(30));
      }
      @Get('refused') async *refused() {
        yield await Promise.reject(new CircuitOpenError('model', 1000));
      }
      @Sse('interrupted') interrupted() {
        return concat(
          of(usage(10)),
          throwError(() => new CircuitOpenError('model', 1000)),
        );
      }
      @Get('invalid') invalid(@Query('count', ParseIntPipe) _count: number) {}
      @Get('forbidden') @UseGuards({ canActivate: () => false }) forbidden() {}
      @Sse('endless') @Backpressure() endless() {
        return concat(of(usage(10)), NEVER).pipe(finalize(() => (hasLeft = true)));
      }
    }
    async function boot() {
      const app = await bootApp({ adapter, controllers: [Chat] });
      const remaining = async () =>
        (await app.get(RateLimiter).peek('tokens', '127.0.0.1')).remaining;
      return { app, remaining };
    }

    it.each(['/reply', '/observable', '/events', '/queued', '/lines'])(
      'settles %s',
      async (path) => {
        const { app, remaining } = await boot();
        expect((await app.request('GET', path)).status).toBe(200);
        expect(await remaining()).toBe(970);
      },
    );

    it.each([
      ['/invalid', 400, 1000],
      ['/forbidden', 403, 1000],
      ['/refused', 503, 1000],
      ['/interrupted', 200, 990],
    ])('charges only for work that began: %s', async (path, status, left) => {
      const { app, remaining } = await boot();
      expect((await app.request('GET', path)).status).toBe(status);
      expect(await remaining()).toBe(left);
    });

    it('shows what is left after settling', async () => {
      const { app } = await boot();
      expect((await app.request('GET', '/reply')).headers['x-ratelimit-remaining']).toBe('970');
    });

    it('keeps the estimate of a bad request, and charges what a cut stream delivered', async () => {
      const { app, remaining } = await boot();
      await app.request('GET', '/reply?fail=1');
      hasLeft = false;
      const client = await RawClient.connect(app.url);
      client.sendHead('GET /endless');
      await eventually(async () => expect(await client.answer()).toContain('tokens'));
      client.close();
      await eventually(() => expect(hasLeft).toBe(true));
      await eventually(async () => expect(await remaining()).toBe(490));
    });
  });

  it.each([true, false])(
    'lets a request wait until its client leaves; early: %s',
    async (early) => {
      const served = [];
      const arrived = [];
      const key = ({ url }) => (arrived.push(url), 'all');
      @Controller()
      class Paced {
        @Get(':id')
        @RateLimit({ limit: 1, window: '1m', algorithm: 'sliding-log', wait: '5m', key, early })
        read(@Res() response: any) {
          served.push((response.raw ?? response).req.url);
          response.send();
        }
      }
      const clock = new ManualClock();
      const imports = [ResilienceTestingModule.forRoot({ clock })];
      const app = await bootApp({ adapter, controllers: [Paced], imports });
      await app.request('GET', '/first');
      const leaver = await RawClient.connect(app.url);
      leaver.sendHead('GET /leaves');
      await eventually(() => expect(arrived).toContain('/leaves'));
      leaver.close();
      const stays = app.request('GET', '/stays');
      await eventually(() => expect(arrived).toContain('/stays'));
      await clock.advance('61s');
      expect((await stays).status).toBe(200);
      expect(served).toEqual(['/first', '/stays']);
    },
  );

  it('leaves AsyncLocalStorage off in an app with only rate limits on routes', async () => {
    @Injectable()
    class Chores {
      @Cron('0 0 1 1 *') sweep() {}
    }
    const run = jest.spyOn(AsyncLocalStorage.prototype, 'run');
    const rule = { limit: 9, window: '1m', key: 'user' as const, actualCost: () => 2 };
    const app = await bootApp({
      adapter,
      imports: [ScheduleModule.forRoot()],
      controllers: [routeWith(RateLimit(rule))],
      providers: [Chores],
      resilience: { globalRateLimit: { limit: 9, window: '1m' } },
    });
    expect((await app.request('GET', '/')).status).toBe(200);
    app.get(Chores).sweep();
    expect(run).not.toHaveBeenCalled();
    run.mockRestore();
  });
});
