import { AsyncLocalStorage } from 'node:async_hooks';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { Injectable } from '@nestjs/common';
import {
  Backpressure,
  CircuitBreaker,
  CircuitRegistry,
  QueueRegistry,
  ResilienceEvents,
  Retry,
  currentSignal,
} from 'nestjs-breakwater';
import { ManualClock, ResilienceTestingModule } from 'nestjs-breakwater/testing';
import { concat, defer, firstValueFrom, lastValueFrom, Observable, of } from 'rxjs';
import { bootApp } from '../../support/app.js';
import { boom, fine, outcomeOf } from '../../support/breaker-rig.js';
import { deferred, eventually, sleep } from '../../support/wait.js';

setFlagsFromString('--expose-gc');
const collectGarbage = runInNewContext('gc');

@Injectable()
class Provider {
  @Backpressure('dep')
  @Retry('dep')
  @CircuitBreaker('dep')
  async run(work: () => any, _payload?: object) {
    return work();
  }

  @Retry('dep')
  @CircuitBreaker({ name: 'dep', fallback: (_work, onFallback) => onFallback() })
  async withFallback(work: () => any, _onFallback: () => unknown) {
    return work();
  }

  @CircuitBreaker('dep')
  watch(source: Observable<unknown>): Observable<unknown> {
    return source;
  }

  @Backpressure('dep')
  @CircuitBreaker('dep')
  async *count() {
    yield* [1, 2, 3];
  }
}

async function boot({ circuit = {}, queue = {}, retry = {}, manual = true } = {}) {
  const clock = new ManualClock();
  const app = await bootApp({
    imports: manual ? [ResilienceTestingModule.forRoot({ clock })] : [],
    providers: [Provider],
    resilience: {
      queues: { dep: { concurrency: 1, ...queue } },
      retries: { dep: { attempts: 1, ...retry } },
      circuits: { dep: { consecutiveFailures: 1, ...circuit } },
    },
  });
  return { app, clock, provider: app.get(Provider), circuit: app.get(CircuitRegistry).get('dep') };
}

afterEach(() => void jest.useRealTimers());

describe('a method that schedules its own next call', () => {
  it.each([
    ['and ends', fine],
    ['and fails', () => Promise.reject(new TypeError('bug'))],
    ['and goes on a while', () => sleep(3)],
  ])('%s keeps no earlier call alive', async (_name, end) => {
    const { provider } = await boot();
    const payloads: WeakRef<object>[] = [];
    let isStopped = false;
    const poll = () => {
      const payload = {};
      payloads.push(new WeakRef(payload));
      void outcomeOf(provider.run(() => (isStopped || setTimeout(poll, 1), end()), payload));
    };
    poll();
    try {
      await eventually(() => {
        expect(payloads.length).toBeGreaterThan(20);
        collectGarbage();
        expect(payloads.slice(3, 10).filter((payload) => payload.deref())).toEqual([]);
      }, 4000);
    } finally {
      isStopped = true;
    }
  });
});

it('an opened circuit turns a long queue away, one call at a time', async () => {
  const { provider } = await boot({ queue: { maxDepth: 20_000 } });
  const first = deferred();
  const calls = [() => first.promise, ...Array(20_000).fill(fine)].map((work) =>
    outcomeOf(provider.run(work)),
  );
  first.reject(new Error('boom'));
  expect(new Set(await Promise.all(calls))).toEqual(new Set(['boom', 'circuit_open']));
});

it("a retry and a fallback after a timeout run in their caller's async context", async () => {
  const { provider } = await boot({
    circuit: { timeout: 5, consecutiveFailures: false },
    retry: { attempts: 2, backoff: 1, retryOnTimeout: true },
    manual: false,
  });
  const storage = new AsyncLocalStorage();
  const seen = [];
  const look = () => seen.push(storage.getStore());
  await storage.run('mine', () => provider.withFallback(() => (look(), deferred().promise), look));
  expect(seen).toEqual(['mine', 'mine', 'mine']);
});

it('an error or a result whose getters throw still ends its call', async () => {
  const { app, provider } = await boot({ circuit: { consecutiveFailures: false } });
  const strict = new Proxy(
    {},
    {
      get: (_target, key) => {
        if (key !== 'then') throw new Error(`no ${String(key)}`);
      },
    },
  );
  const thrown = await provider.run(() => Promise.reject(strict)).catch((error) => [error]);
  expect(thrown[0] === strict).toBe(true);
  expect((await provider.run(() => strict)) === strict).toBe(true);
  expect(await app.get(QueueRegistry).get('dep').stats()).toMatchObject({ running: 0 });
});

it('currentSignal() is unset in what an ended call left behind', async () => {
  const { provider } = await boot();
  const later = deferred<unknown>();
  await provider.run(() => void setTimeout(() => later.resolve(currentSignal()), 1));
  expect(await later.promise).toBeUndefined();
});

it('a subscriber that leaves at a synchronous value stops the source there', async () => {
  const { provider, circuit } = await boot();
  const network = jest.fn(() => of('fetched'));
  expect(await firstValueFrom(provider.watch(concat(of('cached'), defer(network))))).toBe('cached');
  await eventually(() => expect(circuit.stats().successes).toBe(1));
  expect(network).not.toHaveBeenCalled();
});

it("an attempt's Observable that comes after its timeout does not answer for the next", async () => {
  const { provider, clock } = await boot({
    circuit: { timeout: '1s', consecutiveFailures: false },
    retry: { attempts: 2, retryOnTimeout: true },
  });
  const attempts = [deferred<unknown>(), deferred<unknown>()];
  let runs = 0;
  const answer = provider.run(() => attempts[runs++].promise);
  await clock.advance('1.5s');
  attempts[0].resolve(of('stale'));
  await clock.advance(1);
  attempts[1].resolve('fresh');
  expect(await answer).toBe('fresh');
});

it('a probe whose stream gives a 503 opens the circuit again', async () => {
  const { provider, clock, circuit } = await boot();
  await outcomeOf(provider.run(boom));
  await clock.advance('30s');
  await lastValueFrom(provider.watch(of(new Response('', { status: 503 }))));
  expect(circuit.stats()).toMatchObject({ state: 'open', reason: 'probe-failed' });
});

it("a queue's timeout cuts a slow reader off, frees the slot and blames no dependency", async () => {
  const { app, provider, clock, circuit } = await boot({ queue: { timeout: '1s' } });
  const values = provider.count();
  await values.next();
  await clock.advance('2s');
  expect((await app.get(QueueRegistry).get('dep').stats()).running).toBe(0);
  expect(await outcomeOf(values.next())).toBe('timeout');
  expect(circuit.stats()).toMatchObject({ state: 'closed', failures: 0 });
});

it('fake time counts from its installation, though no policy looked before it moved', async () => {
  const { provider } = await boot({ manual: false });
  await outcomeOf(provider.run(boom));
  jest.useFakeTimers();
  jest.advanceTimersByTime(30_000);
  expect(await provider.run(fine)).toBe('fine');
});

describe('opossum', () => {
  it.each(['fire', 'success', 'failure'])(
    'with a listener to %s that throws, changes no answer and no count',
    async (event) => {
      const { app, provider, circuit } = await boot({ circuit: { consecutiveFailures: 5 } });
      const reports = [];
      app.get(ResilienceEvents).subscribe((seen) => seen.type === 'failure' && reports.push(seen));
      circuit.opossum.on(event as 'fire', () => JSON.parse('{'));
      expect([await provider.run(fine), await outcomeOf(provider.run(boom))]).toEqual([
        'fine',
        'boom',
      ]);
      expect(circuit.opossum.stats).toMatchObject({ fires: 2, successes: 1, failures: 1 });
      expect(reports).toHaveLength(event === 'fire' ? 2 : 1);
    },
  );

  it('goes half-open with the manual clock', async () => {
    const { provider, clock, circuit } = await boot();
    const { opossum } = circuit;
    const seen = [];
    for (const event of ['open', 'halfOpen', 'close']) {
      opossum.on(event as 'open', () =>
        seen.push([event, opossum.opened, opossum.halfOpen].join()),
      );
    }
    for (const work of [boom, boom]) {
      await outcomeOf(provider.run(work));
      await clock.advance('30s');
      expect(opossum.toJSON().state).toMatchObject({ open: false, halfOpen: true });
    }
    await provider.run(fine);
    const cycle = ['open,true,false', 'halfOpen,false,true'];
    expect(seen).toEqual([...cycle, ...cycle, 'close,false,false']);
  });
});
