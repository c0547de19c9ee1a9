import { expect, it } from '@jest/globals';
import { deferred, hang } from '../../../../../test/support/wait.js';
import { ManualClock } from '../../testing/manual-clock.js';
import { Environment } from '../environment.js';
import { CallTimeoutError } from '../errors.js';
import { Call } from './call.js';
import { runInside } from './nesting.js';
import { Timeout } from './timeout.js';

function rig() {
  const clock = new ManualClock();
  const deaths = [];
  const top = new Call({}, []);
  const owner = {
    clock,
    timedOut: () => new CallTimeoutError('outer'),
    gaveUp: deaths.push.bind(deaths),
  };
  const timeout = new Timeout(top, owner, 100);
  const work = deferred();
  timeout.run(() => work.promise).catch(() => 'timed out');
  const inside = (isTaken: boolean, run: (call: Call) => Promise<unknown> = hang) => {
    const call = new Call({}, []);
    void runInside(timeout.call, call, run, { isTaken }, new Environment(clock));
    return call;
  };
  return { clock, deaths, top, work, inside };
}

const stateOf = (call: Call) => [call.isCancelled, call.work.isCancelled];

it('a time limit cancels a call that takes a signal, and only warns any other', async () => {
  const { clock, inside } = rig();
  const calls = [inside(true), inside(false)];
  await clock.advance(100);
  expect(calls.map(stateOf)).toEqual([
    [true, true],
    [false, true],
  ]);
  expect(stateOf(inside(true))).toEqual([false, false]);
});

it('no other cancellation is inherited, and the time limit still is afterwards', async () => {
  const { clock, top, inside } = rig();
  const earlier = inside(true);
  top.cancel(new Error('left'));
  const calls = [earlier, inside(true)];
  expect(calls.flatMap(stateOf)).not.toContain(true);
  await clock.advance(100);
  expect(calls.map(({ reason }) => reason)).toMatchObject([
    { code: 'timeout' },
    { code: 'timeout' },
  ]);
});

it('a time limit fires the signal of a call that has ended, whose body may still be read', async () => {
  const { clock, inside } = rig();
  let signal: AbortSignal;
  inside(true, async (call) => (signal = call.handOutSignal()));
  await clock.advance(99);
  expect(signal.aborted).toBe(false);
  await clock.advance(1);
  expect(signal.aborted).toBe(true);
});

it('a time limit that has ended is not passed on', async () => {
  const { clock, work, inside } = rig();
  work.resolve();
  await clock.advance(0);
  expect(inside(true).timeLimits).toEqual([]);
});

it.each([
  [true, 0],
  [false, 1],
])('work that timed out, and ends: %s, is given up %i times', async (ends, times) => {
  const { clock, deaths, top, work } = rig();
  await clock.advance('59s');
  expect(deaths).toEqual([]);
  if (ends) work.resolve();
  await clock.advance('1s');
  await Promise.all(top.abandoned);
  expect([deaths.length, clock.pendingTimers]).toEqual([times, 0]);
});
