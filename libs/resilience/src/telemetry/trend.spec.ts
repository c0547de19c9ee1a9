import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { LastCalls } from '../core/last-calls.js';
import { addCounts, failingShare, Trend, type Counts } from './trend.js';

/** Each step is two seconds in which the totals gain that much, the failures last. */
function after(steps: Counts[]) {
  const trend = new Trend(0);
  const lastCalls = new LastCalls();
  let totals = {};
  for (const [index, step] of steps.entries()) {
    const { calls = 0, failures = 0, recoveries } = step;
    for (let left = calls; left > 0; left--) lastCalls.record(left <= failures);
    if (recoveries) lastCalls.forget();
    trend.record((totals = addCounts([totals, step])), (index + 1) * 2000);
  }
  return trend.read(totals, steps.length * 2000, lastCalls.list());
}
const repeat = (times: number, step: Counts = {}) => Array(times).fill(step);

it('gives the rates of the last ten seconds', () => {
  const { rates, totals } = after([...repeat(20, { calls: 100 }), ...repeat(5, { calls: 8 })]);
  expect([rates.calls, totals.calls]).toEqual([4, 2040]);
});

it('judges a quiet policy by its last calls, for five minutes', () => {
  const failures = repeat(3, { calls: 1, failures: 1 });
  expect(after([...failures, ...repeat(100)]).latest).toEqual({ calls: 3, failures: 3 });
  expect(failingShare(after([...failures, ...repeat(150)]).latest)).toBe(0);
});

it('forgets the failures from before a recovery, and only those', () => {
  const steps = [
    { calls: 9, failures: 9 },
    { calls: 1, recoveries: 1 },
  ];
  expect(failingShare(after(steps).latest)).toBe(0);
  expect(after([...steps, { calls: 4, failures: 1 }]).latest).toEqual({ calls: 4, failures: 1 });
});

it.each([0, 1, 10, 100])('lets no run of good calls hide failures, %d steps later', (lull) => {
  const steps = [{ calls: 1000 }, ...repeat(lull), { calls: 4, failures: 4 }];
  expect(after(steps).latest).toEqual({ calls: 10, failures: 4 });
  expect(after([...steps, ...repeat(20)]).latest).toEqual({ calls: 10, failures: 4 });
});

it('is not swayed by one failure under traffic', () => {
  expect(after([{ calls: 1000, failures: 1 }]).latest).toEqual({ calls: 1000, failures: 1 });
});

it('judges exactly the last ten calls once traffic has stopped', () => {
  const step = fc.tuple(fc.nat(30), fc.nat(6));
  const property = fc.property(fc.array(step, { maxLength: 100 }), (gains) => {
    const last = gains
      .flatMap(([good, bad]) => [...Array(good).fill(0), ...Array(bad).fill(1)])
      .slice(-10);
    const steps = gains.map(([good, bad]) => ({ calls: good + bad, failures: bad }));
    expect(after([...steps, ...repeat(5)]).latest).toEqual({
      calls: last.length,
      failures: last.filter(Boolean).length,
    });
  });
  fc.assert(property, { seed: 13 });
});
