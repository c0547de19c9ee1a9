import { EventEmitter } from 'node:events';
import { Readable } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Injectable, Post, StreamableFile } from '@nestjs/common';
import { EventEmitter2, EventEmitterModule, OnEvent } from '@nestjs/event-emitter';
import {
  Backpressure,
  CallSignal,
  CircuitBreaker,
  CircuitRegistry,
  currentSignal,
  detached,
  Policies,
  Priority,
  QueueRegistry,
  RateLimit,
  Retry,
} from 'nestjs-breakwater';
import { ManualClock, ResilienceTestingModule } from 'nestjs-breakwater/testing';
import { concat, firstValueFrom, NEVER, Observable, of } from 'rxjs';
import { ADAPTERS, bootApp } from '../../support/app.js';
import { boom, fine, outcomeOf } from '../../support/breaker-rig.js';
import { deferred, eventually, hang, sleep, untilAborted } from '../../support/wait.js';

type Work = (signal?: AbortSignal) => any;

@Injectable()
class Provider {
  @CircuitBreaker({ name: 'outer', timeout: 100 })
  async timed(work: Work, @CallSignal() signal?: AbortSignal) {
    return work(signal);
  }

  @CircuitBreaker({ name: 'inner', timeout: '1h' })
  async guarded(work: Work, @CallSignal() signal?: AbortSignal) {
    return work(signal);
  }

  @CircuitBreaker()
  watch(work: Work): Observable<unknown> {
    return work();
  }

  @Retry({ attempts: 7, backoff: 60 })
  async retried(work: Work) {
    return work(currentSignal());
  }

  @Backpressure('one')
  async read(work: Work, @CallSignal() signal?: AbortSignal) {
    return work(signal);
  }

  @Backpressure('one')
  async write(work: Work) {
    return work(currentSignal());
  }

  @Backpressure('one')
  async *rows(@CallSignal() signal?: AbortSignal) {
    yield 'first';
    await untilAborted(signal);
  }

  async *relay(@CallSignal() _signal?: AbortSignal) {
    yield* this.rows();
  }

  @Backpressure({ name: 'jobs', respond: 'accepted', durable: false })
  async job(work: Work): Promise<any> {
    return work(currentSignal());
  }

  @RateLimit({ limit: 1, window: '1h' })
  async limited() {
    return 'allowed';
  }

  @Priority('high')
  async urgently(work: Work) {
    return work();
  }

  @OnEvent('happened')
  async onEvent(work: Work) {
    await this.read(work);
  }
}

const resilience = { shutdownTimeout: 100, queues: { one: { concurrency: 1 } } };

async function boot() {
  const clock = new ManualClock();
  const app = await bootApp({
    imports: [ResilienceTestingModule.forRoot({ clock }), EventEmitterModule.forRoot()],
    providers: [Provider],
    resilience,
  });
  return { app, clock, provider: app.get(Provider) };
}

describe('a timeout', () => {
  it('fires the signal of a retry inside it, which makes no further attempt', async () => {
    const { provider, clock } = await boot();
    const signals: AbortSignal[] = [];
    const work = (signal) => (signals.push(signal), boom());
    const outcome = outcomeOf(provider.timed(() => provider.retried(work)));
    await clock.advance(100);
    const attempts = signals.length;
    await clock.advance('1m');
    expect([await outcome, signals.length]).toEqual(['timeout', attempts]);
    expect(signals.at(-1).reason.code).toBe('timeout');
  });

  it('takes a call with a signal out of its queue, and lets any other run once', async () => {
    const { provider, clock } = await boot();
    const blocker = deferred();
    const ran = [];
    void provider.write(() => blocker.promise);
    const inner = [];
    void outcomeOf(
      provider.timed(() => {
        inner.push(outcomeOf(provider.read(() => ran.push('read'))));
        inner.push(provider.write((signal) => (ran.push('write'), signal.aborted)));
        return hang();
      }),
    );
    await clock.advance(100);
    blocker.resolve();
    expect([await Promise.all(inner), ran]).toEqual([['timeout', true], ['write']]);
  });

  it('leaves the clean-up after it to start afresh', async () => {
    const { provider, clock } = await boot();
    const cleaned = deferred<unknown>();
    let attempts = 0;
    const cleanUp = (signal) => (++attempts < 3 ? boom() : signal.aborted);
    void outcomeOf(
      provider.timed(() =>
        provider
          .guarded(untilAborted)
          .catch(() => cleaned.resolve(provider.read(() => provider.retried(cleanUp)))),
      ),
    );
    await clock.advance('2s');
    expect([await cleaned.promise, attempts]).toEqual([false, 3]);
  });

  it('counts against the circuit inside it only if that dependency looks hung', async () => {
    const { app, provider, clock } = await boot();
    const circuit = app.get(CircuitRegistry).get('inner');
    const cutShort = async () => {
      void outcomeOf(provider.timed(() => provider.guarded(untilAborted)));
      await clock.advance(100);
    };
    await provider.guarded(fine);
    await cutShort();
    expect(circuit.stats()).toMatchObject({ failures: 1, ignored: 0 });
    await provider.guarded(() => clock.advance(500));
    await cutShort();
    expect(circuit.stats()).toMatchObject({ failures: 1, ignored: 1 });
  });

  it('reaches no event, accepted job or detached call', async () => {
    const { app, provider, clock } = await boot();
    const signals: AbortSignal[] = [];
    const gate = deferred();
    const work = (signal) => (signals.push(signal), gate.promise);
    void outcomeOf(
      provider.timed(async () => {
        app.get(EventEmitter2).emit('happened', work);
        await provider.job(work);
        await detached(() => (expect(currentSignal()).toBeUndefined(), provider.guarded(work)));
      }),
    );
    await eventually(() => expect(signals).toHaveLength(3));
    await clock.advance('1s');
    expect(signals.map(({ aborted }) => aborted)).toEqual([false, false, false]);
    gate.resolve();
  });
});

describe("a caller's signal", () => {
  it('stops its own call, and one that is handed the signal, but no other', async () => {
    const { app, provider } = await boot();
    const signals: Record<string, AbortSignal> = {};
    const note = (name: string, signal: AbortSignal) => ((signals[name] = signal), gate.promise);
    const gate = deferred();
    const caller = new AbortController();
    const call = provider.timed(
      (own) =>
        Promise.all([
          note('own', own),
          provider.guarded((signal) => note('handed', signal), own),
          provider.guarded((signal) => note('inner', signal)),
          app.get(Policies).wrap({ retry: {} }, () => note('wrapped', currentSignal()))(),
          app
            .get(CircuitRegistry)
            .get('inner')
            .execute((signal) => note('executed', signal)),
        ]),
      caller.signal,
    );
    caller.abort();
    expect(Object.keys(signals).filter((name) => !signals[name].aborted)).toEqual([
      'inner',
      'wrapped',
      'executed',
    ]);
    gate.resolve();
    await call;
  });

  it.each([
    ['stops a stalled generator whose values its call passes on', 'relayed', 0],
    ['spares a generator that its call collects, perhaps for others', 'collected', 1],
  ])('%s', async (_name, way, running) => {
    const { app, provider } = await boot();
    const caller = new AbortController();
    const rows = [];
    const read = async (source: AsyncIterable<string>) => {
      for await (const row of source) rows.push(row);
    };
    void outcomeOf(
      way === 'relayed'
        ? read(provider.relay(caller.signal))
        : provider.timed(() => read(provider.rows()), caller.signal),
    );
    await eventually(() => expect(rows).toEqual(['first']));
    caller.abort();
    await nextTurn();
    expect((await app.get(QueueRegistry).get('one').stats()).running).toBe(running);
  });

  it('warns of no leak with a thousand calls inside', async () => {
    const { provider } = await boot();
    const warnings = [];
    const note = (warning) => warnings.push(warning);
    process.on('warning', note);
    const many = () => Promise.all(Array.from({ length: 1000 }, () => provider.guarded(fine)));
    await provider.timed(many, new AbortController().signal);
    await sleep(5);
    process.off('warning', note);
    expect(warnings).toEqual([]);
  });
});

describe('a call that nobody awaits goes on', () => {
  it.each([
    ['ends', fine],
    ['fails', boom],
  ])('when the call around it %s', async (_name, end) => {
    const { provider } = await boot();
    const caller = new AbortController();
    let signal: AbortSignal;
    const start = () => (void provider.guarded((given) => ((signal = given), hang())), end());
    await outcomeOf(provider.timed(start, caller.signal));
    caller.abort();
    expect(signal.aborted).toBe(false);
  });

  it('when the reader of the stream around it has had enough', async () => {
    const { provider } = await boot();
    let signal: AbortSignal;
    const start = () => {
      void provider.guarded((given) => ((signal = given), hang()));
      return concat(of('first'), NEVER);
    };
    expect([await firstValueFrom(provider.watch(start)), signal.aborted]).toEqual(['first', false]);
  });
});

it('a shared promise that is detached survives the timeout of the caller that began it', async () => {
  const { provider, clock } = await boot();
  const rates = deferred<string>();
  let shared: Promise<unknown>;
  const load = (signal) => Promise.race([rates.promise, untilAborted(signal)]);
  const latest = () => (shared ??= detached(() => provider.guarded(load)));
  const first = outcomeOf(provider.timed(latest));
  await clock.advance(50);
  const second = provider.timed(latest);
  await clock.advance(50);
  rates.resolve('rates');
  expect([await first, await second]).toEqual(['timeout', 'rates']);
});

it('a pooled socket that a job opened makes no later caller a job', async () => {
  const { provider } = await boot();
  const socket = new EventEmitter();
  const opened = deferred<NodeJS.Timeout>();
  await provider.job(() => opened.resolve(setInterval(() => socket.emit('reply'), 1)));
  const timer = await opened.promise;
  await provider.limited();
  await sleep(10);
  const outcome = deferred<unknown>();
  socket.once('reply', () => outcome.resolve(outcomeOf(provider.limited())));
  expect(await outcome.promise).toBe('rate_limited');
  clearInterval(timer);
});

it("a method's priority is that of the queues inside it", async () => {
  const { provider } = await boot();
  const order = [];
  await Promise.all([
    provider.write(fine),
    provider.write(() => order.push('normal')),
    provider.urgently(() => provider.retried(() => provider.write(() => order.push('high')))),
  ]);
  expect(order).toEqual(['high', 'normal']);
});

describe.each(ADAPTERS)('a client that leaves, on %s', (adapter) => {
  /** Sends a request to a handler that does `work`, and leaves once `isUnderWay` holds. */
  async function leave(
    method: string,
    path: string,
    work: (provider: Provider) => any,
    isUnderWay: () => unknown,
  ) {
    const closed = deferred();
    @Controller()
    @CircuitBreaker()
    class Routes {
      constructor(private readonly provider: Provider) {}
      @Get() read() {
        return work(this.provider);
      }
      @Post() write() {
        return work(this.provider);
      }
      @Post('signal') cancellable(@CallSignal() _signal: AbortSignal) {
        return work(this.provider);
      }
    }
    const app = await bootApp({
      adapter,
      resilience,
      controllers: [Routes],
      providers: [Provider],
    });
    app.app.getHttpServer().once('connection', (socket) => socket.on('close', closed.resolve));
    const client = new AbortController();
    void app.request(method, path, { signal: client.signal }).catch(() => 'left');
    await eventually(() => expect(isUnderWay()).toBeTruthy());
    client.abort();
    await closed.promise;
    await sleep(10);
    return app;
  }

  it.each([
    ['GET', '/'],
    ['POST', '/signal'],
  ])('%s %s fires its own signal, and its audit and clean-up finish', async (method, path) => {
    const blocker = deferred();
    const done = [];
    let own: AbortSignal;
    const work = async (provider: Provider) => {
      own = currentSignal();
      void provider.write(() => blocker.promise);
      void provider.read((signal) => done.push(['audit', signal.aborted]));
      await untilAborted(own).finally(() =>
        provider.read((signal) => done.push(['unlock', signal.aborted])),
      );
    };
    await leave(method, path, work, () => own);
    expect(own.reason.message).toBe('The client went away');
    blocker.resolve();
    await eventually(() =>
      expect(done).toEqual([
        ['audit', false],
        ['unlock', false],
      ]),
    );
  });

  it('never cuts a write between two steps', async () => {
    const [debit, done] = [deferred(), deferred()];
    const aborted = [];
    const work = async (provider: Provider) => {
      await provider.read((signal) => (aborted.push(signal), debit.promise));
      await provider.read((signal) => aborted.push(signal, currentSignal()));
      done.resolve();
    };
    await leave('POST', '/', work, () => aborted.length);
    debit.resolve();
    await done.promise;
    expect(aborted.map((signal) => signal.aborted)).toEqual([false, false, false]);
  });

  it("closes the source of a streamed POST, and fires the handler's signal", async () => {
    let signal: AbortSignal;
    let isRead = false;
    const tokens = new Readable({ read: () => undefined });
    tokens.push('token');
    tokens.once('resume', () => setImmediate(() => (isRead = true)));
    const work = () => ((signal = currentSignal()), new StreamableFile(tokens));
    await leave('POST', '/', work, () => isRead);
    await eventually(() => expect([tokens.destroyed, signal.aborted]).toEqual([true, true]));
  });
});
