import { describe, expect, it } from '@jest/globals';
import { NotFoundException } from '@nestjs/common';
import { boom, fine, rig } from '../../../../../test/support/breaker-rig.js';
import { Background } from '../../core/calls/background.js';
import { Call } from '../../core/calls/call.js';

const notFound = () => Promise.reject(new NotFoundException());

async function halfOpen(breaker: object = {}) {
  const r = rig({ breaker });
  await r.repeat(5, boom);
  r.clock.advanceSync('30s');
  return r;
}

describe('opening', () => {
  it('stays closed for four failures and opens on the fifth', async () => {
    const r = rig({ breaker: {} });
    await r.repeat(4, boom);
    expect(r.circuit().state).toBe('closed');
    expect(await r.repeat(2, boom)).toEqual(['boom', 'circuit_open']);
    expect(r.events('circuit')).toMatchObject([{ from: 'closed', to: 'open', failures: 5 }]);
    expect(r.events('refusal')).toMatchObject([{ policy: 'dep', code: 'circuit_open' }]);
  });

  it('opens at exactly the failure rate, counting finished calls only', async () => {
    const r = rig({ breaker: { volumeThreshold: 6 } });
    for (let i = 0; i < 20; i++) r.hold();
    await r.repeat(20, notFound);
    for (const work of [fine, boom, fine, boom, fine]) await r.call(work);
    expect(r.circuit().state).toBe('closed');
    await r.call(boom);
    expect(r.events('circuit')).toMatchObject([{ to: 'open', reason: 'failure-rate' }]);
  });

  it.each([
    ['thrown', boom],
    ['returned', async () => 'busy'],
  ])('stays closed when a tenth of the calls that end in one turn fail (%s)', async (_how, bad) => {
    const r = rig({ breaker: { isFailureResult: (value) => value === 'busy' } });
    await Promise.all(Array.from({ length: 100 }, (_, index) => r.call(index % 10 ? fine : bad)));
    expect(r.circuit().stats()).toMatchObject({
      state: 'closed',
      recent: { calls: 100, failures: 10 },
    });
  });

  it('forgets the rate after the window, but not failures in a row', async () => {
    const states = [];
    for (const consecutiveFailures of [5, false]) {
      const r = rig({ breaker: { consecutiveFailures } });
      for (let i = 0; i < 5; i++) {
        r.clock.advanceSync('1m');
        await r.call(boom);
      }
      states.push(r.circuit().state);
    }
    expect(states).toEqual(['open', 'closed']);
  });

  it('opens on slow calls, and a slow probe keeps it open', async () => {
    const r = rig({ breaker: { slowCall: { after: '200ms', thresholdPercentage: '60%' } } });
    const taking = (ms: number) => () => (r.clock.advanceSync(ms), fine());
    for (const ms of [201, 200, 201, 5, 201]) expect(await r.call(taking(ms))).toBe('fine');
    r.clock.advanceSync('30s');
    await r.call(taking(201));
    expect(r.events('circuit').map(({ reason }) => reason)).toEqual([
      'slow-calls',
      'reset-timeout',
      'probe-slow',
    ]);
  });

  it('spreads the reset time over its last tenth, and tells callers what is left', async () => {
    const resets = [];
    for (let i = 0; i < 40; i++) {
      const r = rig({ breaker: { resetTimeout: '30s' } });
      await r.repeat(5, boom);
      const [{ resetMs }] = r.events('circuit');
      resets.push(resetMs);
      r.clock.advanceSync(resetMs - 2500);
      await expect(r.circuit().execute(fine)).rejects.toMatchObject({ retryAfterSeconds: 3 });
    }
    expect(Math.min(...resets)).toBeGreaterThanOrEqual(27_000);
    expect(Math.max(...resets)).toBeLessThanOrEqual(30_000);
    expect(new Set(resets).size).toBeGreaterThan(30);
  });
});

describe('probing', () => {
  it.each([1, 3])('lets %i of 20 calls through, and closes when all pass', async (probes) => {
    const r = await halfOpen({ halfOpenProbes: probes });
    const reached = Array.from({ length: 20 }, () => r.hold()).filter(({ inner }) => inner);
    expect(reached).toHaveLength(probes);
    for (const probe of reached) {
      expect(await r.call(fine)).toBe('circuit_open');
      await probe.succeed();
    }
    expect(r.circuit().stats()).toMatchObject({ state: 'closed', probes });
  });

  it('tries again after an error that says nothing of the dependency', async () => {
    const r = await halfOpen();
    await r.hold().fail(new NotFoundException());
    expect(r.circuit().state).toBe('half-open');
    await r.call(fine);
    expect(r.circuit().stats()).toMatchObject({
      state: 'closed',
      ignored: 1,
    });
  });

  it('reports how long a failed probe took', async () => {
    const r = await halfOpen();
    const probe = r.hold();
    r.clock.advanceSync(40);
    await probe.fail();
    expect(r.events('circuit').at(-1)).toMatchObject({ to: 'open', probeLatencyMs: 40 });
  });

  it('is not held for ever by a probe with no timeout', async () => {
    const r = await halfOpen({ timeout: false });
    r.hold();
    r.clock.advanceSync('29s');
    expect(await r.call(fine)).toBe('circuit_open');
    r.clock.advanceSync('1s');
    expect(await r.call(fine)).toBe('fine');
    expect(r.circuit().state).toBe('closed');
  });

  it('is not closed by a call from before it opened', async () => {
    const r = rig({ breaker: { timeout: false } });
    const early = r.hold();
    await r.repeat(5, boom);
    r.clock.advanceSync('30s');
    expect(r.circuit().state).toBe('half-open');
    expect(await early.succeed()).toBe('fine');
    expect(r.circuit().state).toBe('half-open');
  });
});

it('stays open after forceOpen until reset, which forgets earlier failures', async () => {
  const r = rig({ breaker: {} });
  await r.repeat(4, boom);
  r.circuit().forceOpen();
  r.clock.advanceSync('30d');
  await expect(r.circuit().execute(fine)).rejects.toMatchObject({ retryAfterSeconds: 30 });
  r.circuit().reset();
  await r.repeat(4, boom);
  expect(r.circuit().stats()).toMatchObject({
    state: 'closed',
    failures: 8,
    shortCircuited: 1,
    transitions: { open: 1, closed: 1, 'half-open': 0 },
  });
});

describe('a dependency that names its pause', () => {
  const pausing = (seconds: number) => () =>
    Promise.reject({
      message: 'later',
      response: { status: 429, headers: { 'retry-after': seconds } },
    });

  it.each([2, 120])('is left alone for %i s, and then gets every call', async (seconds) => {
    const r = rig({ breaker: {} });
    await r.repeat(5, pausing(seconds));
    r.clock.advanceSync(seconds * 1000 - 1);
    expect(await r.call(fine)).toBe('circuit_open');
    expect(r.circuit().stats()).toMatchObject({ paused: true, probeInMs: 1 });
    r.clock.advanceSync(1);
    expect([r.hold(), r.hold()].filter(({ inner }) => inner)).toHaveLength(2);
    expect(r.events('circuit').at(-1)).toMatchObject({ to: 'closed', reason: 'retry-after' });
  });

  it('is waited for by an event', async () => {
    const r = rig({ breaker: { consecutiveFailures: 1 } });
    await r.call(pausing(20));
    const outcome = r.invoke(
      Object.assign(new Call({}, [undefined, fine]), { background: new Background('event') }),
    );
    await r.clock.advance('20s');
    expect(await outcome).toBe('fine');
  });

  it.each([
    [5, 'fine'],
    [6, 'circuit_open'],
  ])('for %i s is waited for by a retry only up to backoff.max', async (seconds, outcome) => {
    const r = rig({ breaker: { consecutiveFailures: 1 }, retry: { attempts: 1 } });
    await r.call(pausing(seconds));
    const call = r.hold();
    expect(call.inner).toBeUndefined();
    void call.succeed();
    await r.clock.advance('6s');
    expect(await call.outcome).toBe(outcome);
  });
});

it('says why it opened, when it will probe, and how recent calls went', async () => {
  const r = rig({ breaker: { resetTimeout: '30s' } });
  for (const work of [fine, fine, boom, boom, boom]) await r.call(work);
  r.clock.advanceSync('1s');
  expect(r.circuit().stats()).toMatchObject({
    reason: 'failure-rate',
    lastError: 'boom',
    probeInMs: r.events('circuit')[0].resetMs - 1000,
    recent: { calls: 5, failures: 3 },
  });
  r.circuit().forceOpen();
  expect(r.circuit().stats()).toMatchObject({
    forced: true,
    reason: 'manual',
    probeInMs: undefined,
  });
  r.circuit().reset();
  expect(r.circuit().stats()).toMatchObject({ reason: undefined, recent: { calls: 0 } });
});

describe('a change while it runs', () => {
  it('keeps the counts, and the timeout of a running call', async () => {
    const r = rig({ breaker: { timeout: '5s', window: '1d' } });
    const earlier = r.hold();
    await r.call(boom);
    r.update({ breaker: { timeout: '1s', consecutiveFailures: 2, window: '20s' } });
    r.hold();
    await r.clock.advance('1s');
    expect(r.circuit().stats()).toMatchObject({
      state: 'open',
      timeouts: 1,
      recent: { failures: 2 },
    });
    expect(await earlier.succeed()).toBe('fine');
    r.clock.advanceSync('20s');
    expect(r.circuit().stats().recent.calls).toBe(0);
    expect(() => r.update({ breaker: { shared: true } })).toThrow('shared cannot change');
  });

  it('to fewer probes than have passed lets the circuit close', async () => {
    const r = await halfOpen({ halfOpenProbes: 3 });
    await r.repeat(2, fine);
    r.update({ breaker: { halfOpenProbes: 1 } });
    expect([await r.call(fine), r.circuit().state]).toEqual(['fine', 'closed']);
  });
});
