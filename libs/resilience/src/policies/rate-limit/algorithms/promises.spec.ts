import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { limiterRig } from '../../../../../../test/support/limiter-rig.js';
import { ALGORITHMS } from './algorithms.js';

const traffic = fc.record({
  limit: fc.integer({ min: 1, max: 20 }),
  window: fc.constantFrom(5, 119, 1000, 60_000, 30 * 86_400_000),
  gaps: fc.array(fc.constantFrom(0, 0, 0.001, 0.01, 0.05, 0.4), { maxLength: 200, size: 'max' }),
});

/** Calls `check` with each call of a random run, and the times at which calls went on. */
function forAllTraffic(algorithm, check) {
  fc.assert(
    fc.property(traffic, ({ limit, window, gaps }) => {
      const rig = limiterRig({ rule: { algorithm, limit, window } });
      const passed = [];
      for (const gap of gaps) {
        rig.clock.advanceSync(Math.round(gap * window));
        const charge = rig.charge('rule', 'ann');
        const refusal = rig.limits.decide([charge]);
        const now = rig.clock.now();
        if (!refusal) passed.push(now + charge.delayMs);
        const within = (spanMs) => passed.filter((time) => time > now - spanMs).length;
        check({ ...charge.decision, window, passed, within, rig });
      }
    }),
    { seed: 3, numRuns: 40 },
  );
}

it.each([
  ['sliding-window', 1 / 60],
  ['sliding-log', 0],
])('%s never passes its limit in any span, and is at most %d windows late', (algorithm, late) => {
  forAllTraffic(algorithm, ({ allowed, limit, window, within }) => {
    expect(within(window)).toBeLessThanOrEqual(limit);
    if (!allowed) expect(within(window + window * late)).toBeGreaterThanOrEqual(limit);
  });
});

it('token-bucket admits no more than its burst and its refill', () => {
  forAllTraffic('token-bucket', ({ limit, window, within }) => {
    for (const share of [0.1, 1, 3]) {
      expect(within(window * share)).toBeLessThanOrEqual(Math.ceil(limit + limit * share));
    }
  });
});

it('leaky-bucket spaces calls evenly, to the millisecond', () => {
  forAllTraffic('leaky-bucket', ({ limit, window, passed }) => {
    const [before = -Infinity] = passed.slice(-2, -1);
    expect(passed.at(-1) - before).toBeGreaterThan(window / limit - 1);
  });
});

it.each(Object.keys(ALGORITHMS))('%s gives the exact wait', (algorithm) => {
  forAllTraffic(algorithm, ({ allowed, retryAfterMs, resetMs, rig }) => {
    const { clock, limits, charge } = rig;
    const passes = () => {
      const probe = charge('rule', 'ann');
      limits.adjust(probe, { action: 'peek', amount: 0 });
      return probe.decision.allowed;
    };
    if (allowed) return;
    expect(resetMs).toBeLessThanOrEqual(retryAfterMs);
    clock.advanceSync(retryAfterMs - 1);
    expect(passes()).toBe(false);
    clock.advanceSync(1);
    expect(passes()).toBe(true);
  });
});

it('sliding-window keeps a small log whatever the limit', () => {
  const algorithm = ALGORITHMS['sliding-window'].inMemory(60_000);
  const usage = { expiresAt: 0, amount: 0, mark: 0, extra: undefined };
  let longest = 0;
  for (let now = 0; now < 300_000; now++) {
    algorithm.used(usage, now);
    algorithm.take(usage, now, 1e9, 1, now);
    longest = Math.max(longest, usage.extra?.length ?? 0);
  }
  expect(usage.amount).toBeGreaterThanOrEqual(60_000);
  expect(longest).toBeLessThan(4 * 62);
});
