import { expect, it } from '@jest/globals';
import { simulatedQueue } from '../../../../../../test/support/simulation.js';
import { hang } from '../../../../../../test/support/wait.js';
import { CircuitOpenError } from '../../../core/errors.js';

it('gives a caller 10 s by default, and an accepted job no limit', async () => {
  const { call, enqueue, clock, queue } = simulatedQueue({ concurrency: 1 }, hang);
  void call();
  const { jobId } = await enqueue();
  await clock.advance('3s');
  const refusedAt = call().catch(() => clock.now());
  await clock.advance('1d');
  expect(await refusedAt).toBe(13_000);
  expect(await queue.job(jobId)).toEqual({ state: 'waiting', attempts: 0 });
});

it('expires ten thousand waiters each on time, from one timer', async () => {
  const { call, clock } = simulatedQueue({ concurrency: 1, maxDepth: 10_000, maxWait: 500 }, hang);
  void call();
  const waits = [];
  for (let n = 0; n < 10_000; n++) {
    const arrivedAt = clock.now();
    waits.push(call().catch(() => clock.now() - arrivedAt));
    if (n % 20 === 0) await clock.advance(1);
    expect(clock.pendingTimers).toBe(1);
  }
  await clock.advance('1s');
  expect(new Set(await Promise.all(waits))).toEqual(new Set([500]));
});

it('does not start a waiter whose time passed while the event loop was blocked', async () => {
  const started = [];
  const rig = simulatedQueue({ concurrency: 1, maxWait: 100 }, ({ args: [id] }) => {
    started.push(id);
    if (id === 'blocker') rig.clock.now = () => 150;
  });
  const calls = ['first', 'blocker', 'late'].map((id) => rig.call(id).catch(({ code }) => code));
  expect(await Promise.all(calls)).toEqual([undefined, undefined, 'queue_timeout']);
  expect(started).toEqual(['first', 'blocker']);
});

it.each([
  ['sits out a refusal', 60_000],
  ['is back in line behind a busy slot', 1000],
])('expires a job on time when it %s', async (_, retryAfterMs) => {
  const rig = simulatedQueue({ concurrency: 1, maxWait: '5s' }, ({ args: [isJob] }) =>
    isJob ? Promise.reject(new CircuitOpenError('db', retryAfterMs)) : hang(),
  );
  const { jobId } = await rig.enqueue(true);
  await rig.clock.advance(100);
  void rig.call(false);
  await rig.clock.advance(4899);
  expect((await rig.queue.job(jobId)).state).toBe('waiting');
  await rig.clock.advance(1);
  expect((await rig.queue.job(jobId)).state).toBe('expired');
});
