import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { addCounts, failingShare, Trend, type Counts } from './trend.js';

/** Each step is two seconds in which the totals gain that much. */
function after(steps: Counts[]) {
  const trend = new Trend(0);
  let totals = {};
  steps.forEach((step, index) =>
    trend.record((totals = addCounts([totals, step])), (index + 1) * 2000),
  );
  return trend.read(totals, steps.length * 2000);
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

it('judges at least the last ten seconds, and no more than it needs for ten calls', () => {
  const property = fc.property(fc.array(fc.nat(6), { minLength: 5, maxLength: 100 }), (gains) => {
    let expected = 0;
    for (const [age, calls] of gains.toReversed().entries()) {
      if (age < 5 || expected < 10) expected += calls;
    }
    expect(after(gains.map((calls) => ({ calls }))).latest.calls ?? 0).toBe(expected);
  });
  fc.assert(property, { seed: 13 });
});
