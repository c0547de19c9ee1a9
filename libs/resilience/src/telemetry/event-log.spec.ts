import { expect, it } from '@jest/globals';
import { Logger } from '@nestjs/common';
import fc from 'fast-check';
import { ResilienceEvents, type CircuitEvent } from '../core/events.js';
import { ManualClock } from '../testing/manual-clock.js';
import { EventLog } from './event-log.js';

function rig() {
  const lines: any[] = [];
  const writer = (level: string) => (entry: object) => lines.push({ level, ...entry });
  Logger.overrideLogger({ log: writer('log'), warn: writer('warn'), error: writer('error') });
  const clock = new ManualClock();
  const events = new ResilienceEvents();
  const log = new EventLog({ clock, events, lifecycle: { phase: 'serving' } });
  return { lines, clock, events, log };
}

const opened = (policy: string, key?: string): CircuitEvent => ({
  type: 'circuit',
  policy,
  key,
  from: 'closed',
  to: 'open',
  reason: 'failure-rate',
  failures: 5,
});

it('logs the first refusal of a flood at once, and sums up the rest', () => {
  const { lines, clock, events } = rig();
  for (let count = 0; count < 100_000; count++) events.refused('login', 'rate_limited');
  expect(lines).toMatchObject([{ level: 'warn', event: 'refusal', policy: 'login' }]);
  clock.advanceSync('10s');
  expect(lines.slice(1)).toMatchObject([
    { periodMs: 10_000, policies: [{ policy: 'login', code: 'rate_limited', count: 99_999 }] },
  ]);
  expect(clock.pendingTimers).toBe(0);
});

it('accounts for every refusal, in a bounded number of lines', () => {
  const step = fc.record({ policy: fc.nat(60), shadow: fc.boolean(), pauseMs: fc.nat(150) });
  const property = fc.property(fc.array(step, { maxLength: 500, size: 'max' }), (steps) => {
    const { lines, clock, events, log } = rig();
    for (const { policy, shadow, pauseMs } of steps) {
      events.refused(`policy-${policy}`, 'rate_limited', shadow);
      clock.advanceSync(pauseMs);
    }
    events.end();
    for (const counted of [lines, log.tally.counts()]) {
      expect(counted.reduce((sum, { count }) => sum + count, 0)).toBe(steps.length);
    }
    expect(lines.length).toBeLessThanOrEqual(21 * (Math.floor(clock.now() / 10_000) + 1));
    expect(clock.pendingTimers).toBe(0);
  });
  fc.assert(property, { seed: 6, numRuns: 50 });
});

it('bounds a storm of keyed changes, which hides no other change', () => {
  const { lines, clock, events } = rig();
  for (let key = 0; key < 10_000; key++) events.emit(opened('hosts', `${key}`));
  events.emit(opened('payments'));
  events.emit({ type: 'store', store: 'redis', state: 'down', reason: 'no answer' });
  events.emit({ type: 'store', store: 'redis', state: 'up' });
  clock.advanceSync('10s');
  expect(lines.slice(20)).toMatchObject([
    { level: 'warn', message: 'Circuit payments is open: failure-rate' },
    { level: 'error', message: 'Store redis is down: no answer', event: 'store' },
    { level: 'log', message: 'Store redis is up' },
    { subjects: [{ subject: 'Circuit hosts', count: 9980, lastState: 'open' }] },
  ]);
});
