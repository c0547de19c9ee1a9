import { expect, it } from '@jest/globals';
import { deferred } from '../core/promises.js';
import { ManualClock } from '../testing/manual-clock.js';
import { JobWaits, Lender } from './job-waits.js';

function rig() {
  const clock = new ManualClock();
  const steps = [];
  const slotIsFree = deferred();
  const slot = {
    lend: () => void steps.push('lent'),
    takeBack: () => (steps.push('asked'), slotIsFree.promise),
  };
  const waits = new JobWaits(clock, () => 1);
  const lender = new Lender(waits, slot, undefined);
  const waitFor = (ms: number, expectedMs: number) => {
    const wait = new Promise<void>((resolve) => clock.setTimer(resolve, ms));
    void lender.waitFor(wait, expectedMs).then(() => steps.push('went on'));
  };
  return { clock, steps, slotIsFree, waits, waitFor };
}

it('lends only once a wait that should have been short has lasted a second', async () => {
  const { clock, steps, waitFor } = rig();
  waitFor(900, 900);
  await clock.advance('2s');
  waitFor(5000, 0);
  await clock.advance(999);
  expect(steps).toEqual(['went on']);
  await clock.advance(1);
  expect(steps).toEqual(['went on', 'lent']);
});

it('lends again when one of two waits has ended, and the other goes on', async () => {
  const { clock, steps, slotIsFree, waitFor } = rig();
  slotIsFree.resolve();
  waitFor(2000, 2000);
  waitFor(60_000, 60_000);
  await clock.advance('4s');
  expect(steps).toEqual(['lent', 'asked', 'went on', 'lent']);
});

it('goes on after a minute without its slot', async () => {
  const { clock, steps, waitFor } = rig();
  waitFor(2000, 2000);
  await clock.advance('61s');
  expect(steps).toEqual(['lent', 'asked']);
  await clock.advance('1s');
  expect(steps).toEqual(['lent', 'asked', 'went on']);
});

it('puts a job back for five minutes at most, and a backlog 200 to the second', () => {
  const { waits } = rig();
  expect(waits.putBackMs(86_400_000)).toBe(300_000);
  const delays = Array.from({ length: 500 }, () => waits.putBackMs(1000));
  expect([delays[199], delays[200], delays[499]]).toEqual([1000, 2000, 3000]);
});
