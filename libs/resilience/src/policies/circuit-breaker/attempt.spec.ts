import { describe, expect, it } from '@jest/globals';
import { NotFoundException } from '@nestjs/common';
import { of } from 'rxjs';
import { boom, fine, outcomeOf, rig } from '../../../../../test/support/breaker-rig.js';
import { Call } from '../../core/calls/call.js';
import { CallTimeoutError, CircuitOpenError, OverloadedError } from '../../core/errors.js';

const throwing = (error: unknown) => () => Promise.reject(error);

describe('timeouts', () => {
  it("fire only that call's signal, and count once however the work ends", async () => {
    const r = rig({ breaker: { timeout: 100 } });
    const first = r.hold();
    r.clock.advanceSync(60);
    const second = r.hold();
    r.clock.advanceSync(40);
    expect(await first.fail()).toBe('timeout');
    expect(first.inner.reason).toBeInstanceOf(CallTimeoutError);
    expect([second, r.hold()].map(({ inner }) => inner.isCancelled)).toEqual([false, false]);
    expect(await second.succeed()).toBe('fine');
    expect(r.circuit().stats()).toMatchObject({
      timeouts: 1,
      failures: 1,
      successes: 1,
      ignored: 0,
    });
    expect(r.circuit().stats().latency).toMatchObject({
      counts: [0, 0, 0, 0, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0],
      sumMs: 140,
    });
    expect(r.events('refusal')).toMatchObject([{ code: 'timeout' }]);
  });

  it('report the work as abandoned', async () => {
    const r = rig({ breaker: { timeout: 100 } });
    const call = new Call({}, [undefined, () => new Promise(() => undefined)]);
    const outcome = outcomeOf(r.invoke(call));
    r.clock.advanceSync(100);
    expect(await outcome).toBe('timeout');
    expect(call.abandoned).toHaveLength(1);
  });

  it('apply to each wait for a value of a stream', async () => {
    const r = rig({ breaker: { timeout: 100 } });
    const stream = r.hold();
    for (let i = 0; i < 5; i++) {
      r.clock.advanceSync(99);
      stream.inner.gave('value');
    }
    expect(stream.inner.isCancelled).toBe(false);
    r.clock.advanceSync(100);
    expect(await stream.outcome).toBe('timeout');
  });
});

it("takes a stream's first value as a passed probe", async () => {
  const r = rig({ breaker: {} });
  await r.repeat(5, boom);
  r.clock.advanceSync('30s');
  r.hold().inner.gave('value');
  await r.clock.advance(0);
  expect(r.circuit().state).toBe('closed');
});

describe('a cancellation from outside', () => {
  it.each(['fail', 'succeed'])(
    'counts neither way when the method then ends by %s',
    async (end) => {
      const r = rig({ breaker: { fallback: () => 'fallback' } });
      const caller = new AbortController();
      const call = r.hold({ signal: caller.signal });
      caller.abort(new Error('gone'));
      expect(call.inner.isCancelled).toBe(true);
      expect(await call[end]()).not.toBe('fallback');
      expect(await r.call(fine, { signal: caller.signal })).toBe('gone');
      expect(r.circuit().stats()).toMatchObject({ ignored: 1, failures: 0, successes: 0 });
    },
  );

  it("is a failure at once when it is a queue's run timeout", () => {
    const r = rig({ breaker: { timeout: false } });
    r.hold().timeOutInQueue();
    expect(r.circuit().stats()).toMatchObject({ failures: 1, timeouts: 0 });
  });
});

describe('a custom isFailure', () => {
  it('replaces the default, but has no say over our own errors', async () => {
    const r = rig({ breaker: { isFailure: (error) => !(error instanceof CallTimeoutError) } });
    await r.call(throwing(new NotFoundException()));
    await r.call(throwing(new CallTimeoutError('inner')));
    await r.call(throwing(new OverloadedError('queue_full', 'inner')));
    expect(r.circuit().stats()).toMatchObject({ failures: 2, ignored: 1 });
  });

  it('leaves an error that it trips over to the default', async () => {
    const r = rig({ breaker: { isFailure: (error) => error.response.status.toFixed() > 0 } });
    expect(await r.call(boom)).toBe('boom');
    await r.call(throwing(new TypeError('bug')));
    expect(r.circuit().stats()).toMatchObject({ failures: 1, ignored: 1 });
  });
});

describe('a fallback', () => {
  const fallback = (...args) => `instead of ${args.at(-1).code ?? args.at(-1).message}`;

  it('answers for failures and its own open circuit, and nothing else', async () => {
    const r = rig({ breaker: { fallback } });
    expect(await r.call(throwing(new NotFoundException()))).toBe('Not Found');
    expect(await r.call(throwing(new CircuitOpenError('other', 1)))).toBe('circuit_open');
    expect(await r.call(boom, { receiver: { hasOutput: true } })).toBe('boom');
    expect(await r.call(boom)).toBe('instead of boom');
    r.circuit().forceOpen();
    expect(await r.circuit().execute(fine)).toBe('instead of circuit_open');
    expect(r.circuit().stats().fallbacks).toBe(2);
  });
});

describe('execute', () => {
  it('takes values, promises, Observables and throws', async () => {
    const circuit = rig({ breaker: {} }).circuit();
    const results = [() => undefined, fine, () => of(1, 2)].map((work) => circuit.execute(work));
    expect(await Promise.all(results)).toEqual([undefined, 'fine', 2]);
    await expect(circuit.execute(() => JSON.parse('{'))).rejects.toThrow(/JSON/);
    await expect(circuit.execute(fine() as never)).rejects.toThrow('execute takes a function');
    expect(circuit.stats()).toMatchObject({ successes: 3, ignored: 1 });
  });

  it('gives a signal that fires on timeout', async () => {
    const r = rig({ breaker: {} });
    let signal: AbortSignal;
    const call = r.circuit().execute((given) => new Promise(() => (signal = given)));
    r.clock.advanceSync('10s');
    expect(await outcomeOf(call)).toBe('timeout');
    expect(signal.reason).toBeInstanceOf(CallTimeoutError);
  });
});
