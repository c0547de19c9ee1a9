import { AsyncLocalStorage } from 'node:async_hooks';
import { afterEach, describe, expect, it, jest } from '@jest/globals';
import { NotFoundException } from '@nestjs/common';
import Opossum from 'opossum';
import PrometheusMetrics from 'opossum-prometheus';
import { Registry } from 'prom-client';
import { boom, fine, rig } from '../../../../../test/support/breaker-rig.js';
import { eventually } from '../../../../../test/support/wait.js';
import { AppClock } from '../../core/clock.js';

const stateOf = (opossum: Opossum) =>
  ['closed', 'opened', 'halfOpen'].filter((state) => opossum[state]).join();

function changesOf(opossum: Opossum) {
  const changes = [];
  for (const name of ['open', 'halfOpen', 'close'])
    opossum.on(name as 'open', () => changes.push(name));
  return changes;
}

afterEach(() => void jest.useRealTimers());

describe('with fake timers', () => {
  function faked(breaker: object = {}) {
    jest.useFakeTimers();
    const r = rig({ breaker }, new AppClock());
    const { opossum } = r.circuit(breaker['key'] && 'a');
    return { ...r, opossum, changes: changesOf(opossum) };
  }

  it('opossum-prometheus reports what happened', async () => {
    const r = faked({ timeout: 100, fallback: () => 'fallback' });
    const registry = new Registry();
    new PrometheusMetrics({ circuits: [r.opossum], registry });
    await r.repeat(2, () => (jest.advanceTimersByTime(20), fine()));
    await r.call(() => Promise.reject(new NotFoundException()));
    await r.repeat(2, boom);
    const { outcome } = r.hold();
    jest.advanceTimersByTime(100);
    await outcome;
    await r.repeat(4, fine);
    expect(r.opossum.stats).toMatchObject({
      fires: 6,
      successes: 2,
      failures: 3,
      timeouts: 1,
      rejects: 4,
      fallbacks: 7,
    });
    await jest.advanceTimersByTimeAsync(30_000);
    await r.call(fine);

    const { values } = await registry.getSingleMetric('circuit').get();
    expect(Object.fromEntries(values.map(({ labels, value }) => [labels.event, value]))).toEqual({
      ...{ fire: 7, success: 3, failure: 3, timeout: 1, reject: 4, fallback: 7 },
      ...{ open: 1, halfOpen: 1, close: 1 },
    });
    expect(await registry.metrics()).toContain('circuit_perf_sum{name="dep",event="success"} 40');
    expect(r.circuit().stats()).toMatchObject({ successes: 3, failures: 3, shortCircuited: 4 });
  });

  it.each([{}, { key: (key) => key }])(
    'opossum has the true state through several probes (%#)',
    async (options) => {
      const r = faked({ halfOpenProbes: 2, ...options });
      const parts = { key: 'a' };
      await r.repeat(5, boom, parts);
      await jest.advanceTimersByTimeAsync(r.events('circuit')[0].resetMs - 1);
      expect(stateOf(r.opossum)).toBe('opened');
      await jest.advanceTimersByTimeAsync(1);
      expect([stateOf(r.opossum), r.events('circuit').at(-1).to]).toEqual([
        'halfOpen',
        'half-open',
      ]);
      await r.call(boom, parts);
      await jest.advanceTimersByTimeAsync(30_000);
      const probes = [r.hold(parts), r.hold(parts)];
      await probes[0].succeed();
      expect(stateOf(r.opossum)).toBe('halfOpen');
      await probes[1].succeed();
      expect(r.changes).toEqual(['open', 'halfOpen', 'open', 'halfOpen', 'close']);
      expect(r.opossum.stats).toMatchObject({ fires: 2, successes: 2 });
    },
  );

  it('a circuit that is forced open while open stays so', async () => {
    const r = faked();
    await r.repeat(5, boom);
    r.circuit().forceOpen();
    await jest.advanceTimersByTimeAsync(60 * 86_400_000);
    expect([stateOf(r.opossum), r.circuit().state]).toEqual(['opened', 'open']);
  });

  it("the circuit follows opossum's open() and close()", async () => {
    const r = faked();
    r.opossum.open();
    expect(await r.call(fine)).toBe('circuit_open');
    r.opossum.close();
    expect(await r.call(fine)).toBe('fine');
    r.opossum.open();
    await jest.advanceTimersByTimeAsync(30_000);
    expect(r.events('circuit').map(({ to }) => to)).toEqual([
      'open',
      'closed',
      'open',
      'half-open',
    ]);
  });
});

it('shows the real settings in its options, also during a call and after a change', async () => {
  const r = rig({
    breaker: { timeout: '2s', volumeThreshold: 7, resetTimeout: '5s', window: '1m' },
  });
  const { options } = r.circuit().opossum as any;
  expect(await r.call(async () => options.timeout)).toBe(2000);
  r.update({ breaker: { errorThresholdPercentage: 20 } });
  expect(options).toMatchObject({
    timeout: 2000,
    volumeThreshold: 7,
    resetTimeout: 5000,
    rollingCountTimeout: 60_000,
    errorThresholdPercentage: 20,
  });
});

it("opens by opossum's own counts", async () => {
  const r = rig({ breaker: { consecutiveFailures: false } });
  const { opossum } = r.circuit();
  expect(opossum).toBeInstanceOf(Opossum);
  for (let i = 0; i < 4; i++) await opossum.fire(boom).catch(() => undefined);
  await r.call(boom);
  expect(r.events('circuit')).toMatchObject([{ reason: 'failure-rate', failures: 5 }]);
});

it("emits its events in opossum's own order", async () => {
  const r = rig({ breaker: { consecutiveFailures: 1 } });
  const seen = [];
  for (const name of ['fire', 'timeout', 'failure', 'open', 'close']) {
    r.circuit().opossum.on(name as 'open', () => seen.push(name));
  }
  await r.call(boom);
  r.circuit().reset();
  r.hold();
  await r.clock.advance('10s');
  expect(seen.join(' ')).toBe('fire failure open close fire timeout failure open');
});

it('moves its window with the manual clock between calls, and then needs no timer', async () => {
  const r = rig({ breaker: { timeout: false } });
  await r.call(boom);
  const { opossum } = r.circuit();
  r.clock.advanceSync(9999);
  expect(opossum.stats.failures).toBe(1);
  r.clock.advanceSync(1);
  expect([opossum.stats.failures, r.clock.pendingTimers]).toEqual([0, 0]);
});

it('keeps no latency for each call of a long window', async () => {
  const r = rig({ breaker: { window: '1d' } });
  await r.repeat(2000, fine);
  const [bucket] = r.circuit().opossum.status.window;
  expect(bucket.successes).toBe(2000);
  expect(bucket.latencyTimes.length).toBeLessThanOrEqual(256);
});

it("has a timer that holds neither the process nor the request's context", async () => {
  const r = rig(
    { breaker: { resetTimeout: 10, consecutiveFailures: 1, timeout: false } },
    new AppClock(),
  );
  const request = new AsyncLocalStorage();
  const contexts = [];
  r.circuit().opossum.on('halfOpen', () => contexts.push(request.getStore()));
  const setTimer = jest.spyOn(globalThis, 'setTimeout');
  await request.run('request', () => r.call(boom));
  const holds = setTimer.mock.results.map(({ value }) => (value as NodeJS.Timeout).hasRef());
  setTimer.mockRestore();
  expect(new Set(holds)).toEqual(new Set([false]));
  await eventually(() => expect(contexts).toEqual([undefined]));
});

it("reports a listener of the app's that throws, and goes on", async () => {
  const r = rig({ breaker: {} });
  r.circuit().opossum.on('open', () => JSON.parse('{'));
  expect((await r.repeat(6, boom)).slice(4)).toEqual(['boom', 'circuit_open']);
  expect(r.events('failure')).toMatchObject([{ source: 'dep' }]);
});

it("gives one key's opossum, open if its circuit is", async () => {
  const r = rig({ breaker: { key: (key) => key } });
  await r.repeat(5, boom, { key: 'a' });
  expect(['a', 'b'].map((key) => stateOf(r.circuit(key).opossum))).toEqual(['opened', 'closed']);
  expect(() => r.circuit().opossum).toThrow('get(name, key)');
});

it('answers a call when a listener opens the opossum as it is fired', async () => {
  const r = rig({ breaker: {} });
  const { opossum } = r.circuit();
  opossum.once('fire', () => opossum.open());
  expect(await r.repeat(2, fine)).toEqual(['EOPENBREAKER', 'circuit_open']);
});
