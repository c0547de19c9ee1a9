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
  const lifecycle = { phase: 'serving' };
  const log = new EventLog({ clock, events, lifecycle } as any);
  return { lines, clock, events, lifecycle, log };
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
    for (const counted of [lines, log.counts.refusals()]) {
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

const job = (jobId: string, state: any, error: unknown = new Error('No paper')): any => ({
  type: 'job',
  policy: 'mail',
  jobId,
  state,
  error,
});

it("logs a failed job with its queue, id and stack, and none of the error's other fields", () => {
  const { lines, events } = rig();
  const error = new Error('No\npaper', { cause: new Error('ENOSPC') });
  events.emit(job('7', 'failed', Object.assign(error, { config: { token: 'secret' } })));
  expect(lines).toEqual([
    {
      level: 'error',
      message: 'Job 7 of queue mail failed: No paper',
      event: 'job',
      policy: 'mail',
      jobId: '7',
      state: 'failed',
      stack: error.stack,
      cause: 'ENOSPC',
    },
  ]);
});

it.each([
  ['text', 'text'],
  [undefined, 'undefined'],
  [Object.create(null), '[Object: null prototype] {}'],
  [Object.assign(new AggregateError([]), { code: 'ECONNREFUSED' }), 'ECONNREFUSED'],
  [new Error('x'.repeat(1e6)), 'x'.repeat(500)],
])('logs a background failure, whatever was thrown (%#)', (error, text) => {
  const { lines, events, log } = rig();
  events.failed('upkeep', error);
  expect(lines).toMatchObject([
    { level: 'error', source: 'upkeep', message: `upkeep failed: ${text}` },
  ]);
  expect(log.counts.failures()).toEqual([{ source: 'upkeep', count: 1 }]);
});

it('bounds a storm of failing jobs, which hides no change and no operator', () => {
  const { lines, clock, events, log } = rig();
  for (let id = 0; id < 5000; id++) events.emit(job(`${id}`, 'failed'));
  events.emit(opened('payments'));
  events.emit({ type: 'control', action: 'ban', target: '10.0.0.1', by: 'ops', reason: 'flood' });
  events.emit({ type: 'retry', policy: 'mail', attempt: 1, delayMs: 5, error: new Error() });
  clock.advanceSync('10s');
  expect(lines.slice(20)).toMatchObject([
    { event: 'circuit' },
    { event: 'control', by: 'ops', message: 'Banned 10.0.0.1, by ops: flood' },
    { event: 'error-summary', subjects: [{ subject: 'Queue mail', count: 4980 }] },
  ]);
  expect(log.counts.jobsOf('mail')).toEqual({ failed: 5000, dropped: 0, expired: 0 });
});

it.each([
  ['draining', 3000],
  ['serving', 1020],
])('while %s, names %d of 3000 dropped jobs', (phase, named) => {
  const { lines, events, lifecycle } = rig();
  lifecycle.phase = phase;
  const ids = Array.from({ length: 3000 }, (_, id) => `${id}`);
  for (const id of ids) events.emit(job(id, 'dropped'));
  events.end();
  expect(lines.flatMap((line) => line.jobIds ?? line.jobId ?? [])).toEqual(ids.slice(0, named));
  expect(lines.length).toBeLessThan(60);
});
