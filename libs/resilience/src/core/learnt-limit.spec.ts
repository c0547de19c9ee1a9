import { expect, it } from '@jest/globals';
import { LearntLimit } from './learnt-limit.js';

const BUDGET_MS = 1000;

/** Plays rounds of runs, as many at once as are wanted and allowed. `timeOf` is given that number. */
function rig() {
  const learnt = new LearntLimit();
  let now = 0;
  const play = (
    rounds: number,
    wanted: number,
    timeOf: (inFlight: number, run: number) => number,
    fails = false,
  ) => {
    const limits = [];
    for (let round = 0; round < rounds; round++) {
      const inFlight = Math.min(wanted, learnt.limitAt(now));
      const run = { startedAt: now, inFlight, budgetMs: BUDGET_MS };
      const times = Array.from({ length: inFlight }, (_, n) =>
        Math.min(timeOf(inFlight, n), BUDGET_MS),
      );
      for (const ms of times.sort((a, b) => a - b)) {
        learnt.record(run, ms < BUDGET_MS && !fails, (now = run.startedAt + ms), inFlight);
      }
      limits.push(learnt.limitAt(now));
    }
    return limits;
  };
  play(5, 5, () => 50);
  return play;
}

const pooled = (inFlight: number) => Math.max(50, 10 * inFlight);

it('has no limit while runs meet their deadline', () => {
  expect(new Set(rig()(50, 80, pooled))).toEqual(new Set([Infinity]));
});

it('finds what a pool can do in a third of the time, and is lifted when the crowd has gone', () => {
  const play = rig();
  expect(play(10, 300, pooled).at(-1)).toBe(30);
  expect(play(300, 5, pooled).at(-1)).toBe(Infinity);
});

it('lets everybody in again when a cut has made nothing quicker', () => {
  const play = rig();
  expect(play(1, 100, () => Infinity)[0]).toBeLessThan(50);
  expect(play(6, 100, () => 920).at(-1)).toBeGreaterThanOrEqual(100);
});

it('is not misled by hung runs among quick ones, nor by quick failures', () => {
  const play = rig();
  expect(new Set(play(50, 4, (_, run) => (run < 3 ? Infinity : 50)))).toEqual(new Set([Infinity]));
  expect(new Set(play(50, 300, () => 5, true))).toEqual(new Set([Infinity]));
});

it('gives up a limit that serves nobody, until something succeeds again', () => {
  const limits = rig()(40, 50, () => Infinity);
  expect(limits[0]).toBeLessThan(50);
  expect(new Set(limits.slice(15))).toEqual(new Set([Infinity]));
});
