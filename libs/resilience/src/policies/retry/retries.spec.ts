import { AsyncLocalStorage } from 'node:async_hooks';
import { describe, expect, it, jest } from '@jest/globals';
import { NotFoundException } from '@nestjs/common';
import fc from 'fast-check';
import { boom, fine, rig } from '../../../../../test/support/breaker-rig.js';
import { CallTimeoutError, CircuitOpenError, RateLimitedError } from '../../core/errors.js';
import { backoffMs } from '../../core/backoff.js';

/** When each run of a method that always throws `error` began. */
async function runTimes(options: Parameters<typeof rig>[0], error: unknown, parts = {}) {
  const r = rig(options);
  const times = [];
  const outcome = r.call(() => (times.push(r.clock.now()), Promise.reject(error)), parts);
  await r.clock.advance('1m');
  await outcome;
  return times;
}

const asking = (headers: object) => ({ response: { status: 503, headers } });

describe('what is retried', () => {
  const always = { retryIf: () => true };
  const limited = new RateLimitedError('inner', 2000, '1/2s');

  it.each([
    ['a failure', {}, new Error('boom'), 3],
    ['a failure, with more attempts', { attempts: '4' }, new Error('boom'), 4],
    ['a 404', {}, new NotFoundException(), 1],
    ['a 404 that retryIf wants', always, new NotFoundException(), 3],
    ['a failure that retryIf declines', { retryIf: () => false }, new Error('boom'), 1],
    ['a timeout', always, new CallTimeoutError('inner'), 1],
    ['a timeout, with retryOnTimeout', { retryOnTimeout: true }, new CallTimeoutError('inner'), 3],
    ['an open circuit', {}, new CircuitOpenError('inner', 1), 1],
    ['an open circuit further in, on request', always, new CircuitOpenError('inner', 1), 3],
    ['its own open circuit', always, new CircuitOpenError('dep', 1), 1],
    ['another refusal', {}, limited, 1],
    ['another refusal that retryIf wants', always, limited, 3],
    ['six attempts on an idle app', { attempts: 6 }, new Error('boom'), 6],
  ])('%s', async (name, retry, error, runs) => {
    const breaker = name.startsWith('its own') ? {} : undefined;
    expect(await runTimes({ retry, breaker }, error)).toHaveLength(runs);
  });

  it("follows the breaker's isFailure", async () => {
    const options = { retry: {}, breaker: { isFailure: (error) => error.status === 404 } };
    expect(await runTimes(options, new NotFoundException())).toHaveLength(3);
    expect(await runTimes(options, new Error('boom'))).toHaveLength(1);
  });

  it('is not a stream that has emitted', async () => {
    expect(
      await runTimes({ retry: {} }, new Error(), { receiver: { hasOutput: true } }),
    ).toHaveLength(1);
  });
});

describe('the pause', () => {
  it('doubles, with jitter, between its bounds', () => {
    const range = (runs: number) =>
      [0, 1].map((random) => backoffMs({ min: 100, max: 5000, step: 100 }, runs, random));
    expect([1, 2, 3, 999].map(range)).toEqual([
      [100, 200],
      [200, 400],
      [400, 800],
      [2500, 5000],
    ]);
  });

  it('differs from call to call', async () => {
    const times = await Promise.all(
      Array.from({ length: 20 }, () => runTimes({ retry: {} }, new Error())),
    );
    expect(new Set(times.map(([, second]) => second)).size).toBeGreaterThan(3);
  });

  it.each([
    [asking({ 'Retry-After': ' 2 ' }), [0, 2000, 4000]],
    [asking(new Headers({ 'retry-after': '5' })), [0, 5000, 10_000]],
    [new Error('wrapped', { cause: asking({ 'retry-after': 1 }) }), [0, 1000, 2000]],
    [asking({ 'retry-after': '6' }), [0]],
    [asking({ 'retry-after': new Date(Date.now() + 3_600_000).toUTCString() }), [0]],
    [asking({ 'retry-after': new Date(0).toUTCString() }), [0, 0, 0]],
    [asking({ 'retry-after': 'soon' }), [0, 0, 0]],
  ])('honours Retry-After, or gives up (%#)', async (error, times) => {
    expect(await runTimes({ retry: { backoff: 0 } }, error)).toEqual(times);
  });

  it('ends at once on cancellation, or when the app closes', async () => {
    const r = rig({ retry: {} });
    const work = jest.fn(boom);
    const caller = new AbortController();
    const [cancelled, other] = [r.call(work, { signal: caller.signal }), r.call(work)];
    await r.clock.advance(1);
    caller.abort(new Error('gone'));
    expect(await cancelled).toBe('gone');
    void r.environment.stopWork();
    expect(await other).toBe('boom');
    expect([work.mock.calls.length, r.clock.pendingTimers]).toEqual([2, 0]);
  });

  it("keeps the caller's async context", async () => {
    const r = rig({ retry: {} });
    const storage = new AsyncLocalStorage();
    const seen = [];
    void storage.run('mine', () => r.call(() => (seen.push(storage.getStore()), boom())));
    await r.clock.advance('1s');
    expect(seen).toEqual(['mine', 'mine', 'mine']);
  });
});

describe('the budget', () => {
  it('adds at most 20% to steady load on a dead dependency', async () => {
    await fc.assert(
      fc.asyncProperty(fc.integer({ min: 20, max: 250 }), async (everyMs) => {
        const r = rig({ retry: { budget: { minRetries: 3 } } });
        let [calls, runs] = [0, 0];
        for (; r.clock.now() < 40_000; calls++) {
          void r.call(() => (runs++, boom()));
          await r.clock.advance(everyMs);
        }
        await r.clock.advance('1s');
        // The first three retries are allowed before the calls have earned them.
        expect(runs).toBeLessThan(calls * 1.2 + 3);
        expect(runs).toBeGreaterThan(calls * 1.15);
        expect(r.retryStats()).toMatchObject({ calls, retries: runs - calls });
      }),
      { seed: 2, numRuns: 15 },
    );
  });

  it.each([
    [{ minRetries: 3 }, 3],
    [{ minRetries: 0, percentage: 100 }, 5],
    [false, 10],
  ])('of %j gives five calls %i retries a window', async (budget, retries) => {
    const r = rig({ retry: { budget } });
    for (const windows of [1, 2]) {
      for (let i = 0; i < 5; i++) void r.call(boom);
      await r.clock.advance('10s');
      expect(r.retryStats().retries).toBe(retries * windows);
    }
    expect(r.retryStats().budgetExhausted > 0).toBe(budget !== false);
  });
});

it('takes new settings while it runs, and remembers what the budget has spent', async () => {
  const r = rig({ retry: { backoff: 0 } });
  const fail = () => Promise.all([r.call(boom), r.clock.advance(1)]);
  await fail();
  r.update({ retry: { attempts: 9, budget: { minRetries: 5, window: '1m' } } });
  await fail();
  expect(r.retryStats()).toMatchObject({ retries: 5, budgetExhausted: 1 });
});

describe('around a breaker', () => {
  it('falls back once, after the last attempt, and not after a success', async () => {
    const r = rig({
      retry: { budget: false },
      breaker: { fallback: () => 'fallback', volumeThreshold: 99 },
    });
    const work = jest.fn(boom);
    const outcomes = Promise.all([
      r.call(work),
      r.call(jest.fn(fine).mockImplementationOnce(boom)),
    ]);
    await r.clock.advance('1s');
    expect(await outcomes).toEqual(['fallback', 'fine']);
    expect(work).toHaveBeenCalledTimes(3);
    expect(r.circuit().stats()).toMatchObject({ failures: 4, successes: 1, fallbacks: 1 });
  });

  it('stops when the circuit opens', async () => {
    const options = { retry: { attempts: 9 }, breaker: { consecutiveFailures: 2 } };
    expect(await runTimes(options, new Error())).toHaveLength(2);
  });
});

it.each([
  [{ attempts: 0 }, 'attempts must be a whole number'],
  [{ backoff: 'soon' }, 'backoff must be a duration'],
  [{ backoff: { min: '2s', max: '1s' } }, 'backoff.min (2000ms) must not be longer'],
  [{ budget: 20 }, 'budget must be an object'],
  [{ retries: 2 }, 'retries is not an option'],
])('refuses %j', (retry, cause) => {
  expect(() => rig({ retry })).toThrow(`retries.dep: ${cause}`);
});
