import { expect, it } from '@jest/globals';
import { ManualClock } from '../testing/manual-clock.js';
import { JobWaits } from './job-waits.js';

function rig() {
  const clock = new ManualClock();
  const reports = [];
  const waits = new JobWaits(
    clock,
    () => 2,
    ({ message }) => reports.push(message),
  );
  return { clock, reports, waits };
}

it('says once that waits hold every slot, when each of them has lasted', async () => {
  const { clock, reports, waits } = rig();
  const [first, second] = [{}, {}];
  waits.count(first, 1);
  waits.count(first, 1);
  await clock.advance('1m');
  waits.count(second, 1);
  await clock.advance('29s');
  expect([waits.isHeldUp, reports]).toEqual([false, []]);
  await clock.advance('1h');
  expect([waits.isHeldUp, reports]).toEqual([true, [expect.stringMatching(/job's own method/)]]);
  waits.count(first, -1);
  expect(waits.isHeldUp).toBe(true);
  waits.count(first, -1);
  expect(waits.isHeldUp).toBe(false);
});

it('puts a job back for five minutes at most, and a backlog 200 to the second', () => {
  const { waits } = rig();
  expect(waits.putBackMs(86_400_000)).toBe(300_000);
  const delays = Array.from({ length: 500 }, () => waits.putBackMs(1000));
  expect([delays[199], delays[200], delays[499]]).toEqual([1000, 2000, 3000]);
});
