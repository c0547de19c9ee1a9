import { describe, expect, it, jest } from '@jest/globals';
import { Controller, Get, Injectable, Logger, Post, Res, Sse } from '@nestjs/common';
import {
  Backpressure,
  CallSignal,
  CircuitBreaker,
  CircuitRegistry,
  contextHeaders,
  Deadline,
  detached,
  Policies,
  Priority,
  remainingTime,
  ResilienceEvents,
  Retry,
  UpstreamRegistry,
  type ResilienceOptions,
  type WrapOptions,
} from 'nestjs-breakwater';
import { ManualClock, ResilienceTestingModule } from 'nestjs-breakwater/testing';
import { concat, map, NEVER, of, timer } from 'rxjs';
import { ADAPTERS, bootApp, type AdapterName } from '../../support/app.js';
import { boom, fine, outcomeOf } from '../../support/breaker-rig.js';
import { answer, startReplica } from '../../support/replicas.js';
import { deferred, eventually, hang, sleep, untilAborted } from '../../support/wait.js';

type Work = (signal?: AbortSignal) => any;

@Injectable()
class Provider {
  @Deadline('1s')
  async inTime(work: Work, @CallSignal() signal?: AbortSignal) {
    return work(signal);
  }

  @Deadline('1 second')
  async *tokens() {
    yield* [1, 2];
  }

  @Backpressure({ concurrency: 1 })
  async queued(work: Work) {
    return work();
  }

  @CircuitBreaker({ name: 'dep' })
  async guarded(work: Work, @CallSignal() signal?: AbortSignal) {
    return work(signal);
  }

  @Backpressure({ respond: 'accepted', durable: false })
  async job(work: Work): Promise<any> {
    return work();
  }
}

describe('on a provider', () => {
  async function boot() {
    const clock = new ManualClock();
    const imports = [ResilienceTestingModule.forRoot({ clock })];
    const app = await bootApp({ imports, providers: [Provider] });
    const wrap = (options: WrapOptions) =>
      app.get(Policies).wrap(options, async (work: Work) => work());
    const pause = (ms: number) => () => new Promise<void>((resolve) => clock.setTimer(resolve, ms));
    return { app, clock, wrap, pause, provider: app.get(Provider) };
  }

  it('ends in a timeout, fires the signals inside, and leaves the clean-up without one', async () => {
    const { provider, clock } = await boot();
    const left = [];
    const cleanUp = () => (
      left.push(remainingTime()),
      provider.guarded(() => left.push(remainingTime()))
    );
    const outcome = outcomeOf(provider.inTime(() => provider.guarded(untilAborted).catch(cleanUp)));
    await clock.advance('1s');
    expect([await outcome, left]).toEqual(['timeout', [0, undefined]]);
  });

  it('is the earliest of several, and reaches no job or detached work', async () => {
    const { provider, wrap } = await boot();
    const [long, short] = [wrap({ deadline: '5s' }), wrap({ deadline: 200 })];
    const inJob = deferred<unknown>();
    const seen = await provider.inTime(async () => {
      await provider.job(() => inJob.resolve(remainingTime()));
      return [
        await long(remainingTime),
        await short(remainingTime),
        detached(remainingTime),
        await inJob.promise,
      ];
    });
    expect([seen, remainingTime()]).toEqual([[1000, 200, undefined, undefined], undefined]);
  });

  it("ends with a stream's first value", async () => {
    const { provider, clock } = await boot();
    const tokens = provider.tokens();
    await tokens.next();
    await clock.advance('1m');
    expect((await tokens.next()).value).toBe(2);
  });

  it.each([
    ["a retry's pause", { retry: { backoff: '2s' } }, boom, 'boom'],
    [
      'a wait for a permit',
      { rateLimit: { limit: 1, window: '3s', wait: '10s' } },
      fine,
      'rate_limited',
    ],
    [
      'a turn in a leaky bucket',
      { rateLimit: { algorithm: 'leaky-bucket', limit: 1, window: '3s', burst: 5 } },
      fine,
      'rate_limited',
    ],
  ])('refuses at once %s that would outlast it', async (_name, options, work, expected) => {
    const { provider, wrap } = await boot();
    const run = wrap(options);
    await run(fine);
    expect(await outcomeOf(provider.inTime(() => run(work)))).toBe(expected);
  });

  it('refuses a waiter that could not finish, at once or when that is so', async () => {
    const { provider, clock, pause } = await boot();
    void provider.queued(pause(400));
    await clock.advance(400);
    const blocker = deferred();
    void provider.queued(() => blocker.promise);
    const refusedAt = [1, 2, 3].map(() =>
      provider
        .inTime(() => provider.queued(fine))
        .catch(({ code }) => `${code} at ${clock.now() - 400}`),
    );
    await clock.advance('1s');
    expect(await Promise.all(refusedAt)).toEqual([
      'queue_timeout at 600',
      'queue_timeout at 600',
      'queue_timeout at 0',
    ]);
    blocker.resolve();
  });

  it('lets a call with no signal run once though it passes meanwhile', async () => {
    const { provider, clock, pause } = await boot();
    void provider.queued(pause(2000));
    let write: Promise<unknown>;
    void outcomeOf(provider.inTime(() => (write = provider.queued(fine))));
    await clock.advance('2s');
    expect(await write).toBe('fine');
  });

  it('opens no circuit by being short, but does when the dependency hangs', async () => {
    const { app, provider, clock, wrap, pause } = await boot();
    const circuit = app.get(CircuitRegistry).get('dep');
    const cutTen = async (run: (work: Work) => Promise<unknown>) => {
      for (let call = 0; call < 10; call++)
        void outcomeOf(run(() => provider.guarded(untilAborted)));
      await clock.advance('1s');
    };
    const hurried = wrap({ deadline: 20 });
    await cutTen(hurried);
    void provider.guarded(pause(300));
    await clock.advance(300);
    await cutTen(wrap({ deadline: 200 }));
    expect(circuit.stats()).toMatchObject({ state: 'closed', failures: 0 });
    await cutTen((work) => provider.inTime(work));
    expect(circuit.state).toBe('open');
  });
});

describe.each(ADAPTERS)('on %s', (adapter: AdapterName) => {
  async function serve(resilience: ResilienceOptions, work: (tools: any) => any) {
    @Controller()
    class Routes {
      constructor(
        readonly provider: Provider,
        readonly upstreams: UpstreamRegistry,
      ) {}
      @Get() read() {
        return work(this);
      }
      @Post() write() {
        return work(this);
      }
      @Post('own') @Deadline(300) own() {
        return work(this);
      }
      @Get('urgent') @Priority('critical') urgent() {
        return work(this);
      }
      @Get('retried') @Retry({ backoff: 0 }) retried() {
        return work(this);
      }
      @Post('full') @Backpressure({ concurrency: 1, maxDepth: 0 }) full() {
        return work(this);
      }
      @Get('by-hand') async byHand(@Res() reply: any) {
        (reply.raw ?? reply).write('first');
        await this.provider.guarded((signal) => sleep(500, undefined, { signal }));
        (reply.raw ?? reply).end(' last');
      }
      @Sse('seats') @Backpressure({ concurrency: 1 }) seats() {
        return concat(of({ data: work(this) }), NEVER);
      }
      @Sse('events') events() {
        return concat(of(0), timer(500)).pipe(map((data) => ({ data: `${data}` })));
      }
    }
    return bootApp({ adapter, resilience, controllers: [Routes], providers: [Provider] });
  }

  const trusting = { trustProxy: false, trustCallers: '127.0.0.0/8' };
  const saying = (context: string, more = {}) => ({
    headers: { 'breakwater-context': context, ...more },
  });

  it("the module's deadline answers 504, cuts a read's calls and refuses its next", async () => {
    const replica = await startReplica(() => undefined);
    const next = deferred<unknown>();
    const app = await serve(
      { deadline: 500, upstreams: { dep: { url: replica.url } } },
      async ({ upstreams }) => {
        await outcomeOf(upstreams.get('dep').json('/'));
        next.resolve(outcomeOf(upstreams.get('dep').json('/')));
      },
    );
    expect(await app.request('GET', '/')).toMatchObject({
      status: 504,
      body: { error: 'timeout' },
    });
    expect(await next.promise).toBe('timeout');
    await eventually(() => expect(replica.requests).toMatchObject([{ isCut: true }]));
  });

  it.each(['/', '/own'])(
    'never cuts the write %s between two steps, and logs its late failure',
    async (path) => {
      const debit = deferred();
      const [seen, failures] = [[], []];
      const app = await serve(
        { deadline: path === '/' ? 300 : undefined },
        async ({ provider }) => {
          seen.push(remainingTime() !== undefined);
          await provider.guarded((signal) => debit.promise.then(() => seen.push(signal.aborted)));
          await provider.guarded((signal) => seen.push(signal.aborted, remainingTime()));
          throw new Error('late');
        },
      );
      app
        .get(ResilienceEvents)
        .ofType('failure')
        .subscribe(({ error }) => failures.push(error));
      expect((await app.request('POST', path)).status).toBe(504);
      debit.resolve();
      await eventually(() => expect(failures).toEqual([new Error('late')]));
      expect(seen).toEqual([true, false, false, undefined]);
    },
  );

  it('an event stream outlasts it', async () => {
    const app = await serve({ deadline: 300 }, hang);
    expect((await app.request('GET', '/events')).text.match(/data: 0/g)).toHaveLength(2);
  });

  it('so does a response that is written by hand', async () => {
    const app = await serve({ deadline: 300 }, hang);
    expect((await app.request('GET', '/by-hand')).text).toBe('first last');
  });

  it("it ends an event stream's wait for a slot", async () => {
    let streams = 0;
    const app = await serve({ deadline: 300 }, () => `${++streams}`);
    const client = new AbortController();
    const first = outcomeOf(app.request('GET', '/seats', { signal: client.signal }));
    await eventually(() => expect(streams).toBe(1));
    expect([(await app.request('GET', '/seats')).status, streams]).toEqual([504, 1]);
    client.abort();
    expect(await first).toBe('ABORT_ERR');
  });

  it('the next service gets the time left, the priority and the progress', async () => {
    const last = await serve(trusting, () => contextHeaders());
    const upstreams = { dep: { url: last.url, propagate: true } };
    const first = await serve({ deadline: '1m', upstreams }, async ({ upstreams }) => {
      await upstreams.get('dep').json('/');
      return upstreams.get('dep').json('/');
    });
    const told = async (method, path) =>
      (await first.request(method, path)).body['breakwater-context'];
    expect(await told('GET', '/urgent')).toMatch(/^answered=1, priority=high, left=5\d{4}$/);
    expect(await told('POST', '/')).toMatch(/^answered=1, left=5\d{4}, advisory, admitted$/);
  });

  it.each([
    ['a stranger', {}, {}, undefined],
    ['a caller in range', trusting, {}, 1],
    ['a caller out of range', { ...trusting, trustCallers: '10.0.0.0/8' }, {}, undefined],
    ['a proxy for itself', { ...trusting, trustProxy: 1 }, {}, undefined],
    [
      'a stranger behind a proxy',
      { ...trusting, trustProxy: 1 },
      { 'x-forwarded-for': '203.0.113.1' },
      undefined,
    ],
    [
      'a caller behind a proxy',
      { trustCallers: ['10.0.0.0/8'], trustProxy: 1 },
      { 'x-forwarded-for': '10.0.0.1' },
      1,
    ],
    [
      'one whom a function knows',
      { trustCallers: ({ headers }) => headers.key === 'k' },
      { key: 'k' },
      1,
    ],
    ['one for whom the function throws', { trustCallers: () => JSON.parse('{') }, {}, undefined],
  ])('the header of %s is believed or not', async (_name, options, headers, minutes) => {
    const app = await serve(options, () => ({
      minutes: remainingTime() && Math.ceil(remainingTime() / 60_000),
    }));
    expect((await app.request('GET', '/', saying('left=60000', headers))).body.minutes).toBe(
      minutes,
    );
  });

  it('says once that a trusted caller was taken for a proxy', async () => {
    const app = await serve({ ...trusting, trustProxy: 1 }, () => ({}));
    const warn = jest.spyOn(Logger.prototype, 'warn').mockImplementation(() => undefined);
    for (let sent = 0; sent < 2; sent++) await app.request('GET', '/', saying('left=60000'));
    expect(warn.mock.calls).toEqual([[expect.stringMatching(/Give trustProxy the proxies' own/)]]);
    warn.mockRestore();
  });

  it('a malformed header is ignored, and one with no time left runs nothing', async () => {
    let runs = 0;
    const app = await serve(trusting, () => (runs++, contextHeaders()));
    for (const text of [
      'left=-1, priority=top, answered=1e99',
      '=,=,',
      `left=1,${' '.repeat(300)}x`,
    ]) {
      expect((await app.request('GET', '/', saying(text))).body).toEqual({
        'breakwater-context': 'answered=0',
      });
    }
    expect([(await app.request('POST', '/', saying('left=0'))).status, runs]).toEqual([504, 3]);
  });

  it('a retry in each of two services makes three calls', async () => {
    const replica = await startReplica(answer(500));
    const call =
      (path) =>
      ({ upstreams }) =>
        upstreams.get('dep').json(path);
    const retry = { backoff: 0 };
    const second = await serve(
      { ...trusting, upstreams: { dep: { url: replica.url, retry } } },
      call('/'),
    );
    const first = await serve(
      { upstreams: { dep: { url: second.url, retry, propagate: true } } },
      call('/retried'),
    );
    expect([(await first.request('GET', '/retried')).status, replica.requests.length]).toEqual([
      502, 3,
    ]);
  });

  it('a POST that a queue refused goes to another replica', async () => {
    const blocker = deferred();
    let hasBegun = false;
    const busy = await serve(trusting, () => ((hasBegun = true), blocker.promise));
    const spare = await startReplica(answer(200, 'spare'));
    const dep = { url: [busy.url, spare.url], balance: 'in-order', propagate: true } as const;
    const caller = await serve({ upstreams: { dep } }, hang);
    const blocking = busy.request('POST', '/full');
    await eventually(() => expect(hasBegun).toBe(true));
    expect(await caller.get(UpstreamRegistry).get('dep').json('/full', { method: 'POST' })).toBe(
      'spare',
    );
    blocker.resolve();
    await Promise.all([blocking, sleep(1)]);
  });

  it.each([
    [{ trustCallers: '10.0.0.0/8' }, 'needs trustProxy'],
    [{ trustCallers: true }, 'trustCallers must be'],
    [{ trustCallers: 1 }, 'trustCallers must be'],
    [{ trustCallers: '0.0.0.0/1, 128.0.0.0/1' }, 'the whole internet'],
    [{ deadline: 'soon' }, 'deadline must be'],
  ])('%j stops the boot', async (options: any, message) => {
    await expect(serve(options, hang)).rejects.toThrow(message);
  });
});
