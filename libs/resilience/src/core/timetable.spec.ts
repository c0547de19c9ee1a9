import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { ManualClock } from '../testing/manual-clock.js';
import { Timetable } from './timetable.js';

it('gives each item at the last time that was set for it, and none that was deleted', async () => {
  const changes = fc.array(fc.tuple(fc.nat(30), fc.option(fc.nat(50))), { maxLength: 100 });
  await fc.assert(
    fc.asyncProperty(changes, async (script) => {
      const clock = new ManualClock();
      const start = clock.now();
      const given = [];
      const timetable = new Timetable<number>(clock, (item) =>
        given.push([item, clock.now() - start]),
      );
      const model = new Map<number, number>();
      for (const [item, dueIn] of script) {
        model.delete(item);
        if (dueIn !== null) model.set(item, dueIn);
        timetable.set(item, start + (dueIn ?? Infinity));
      }
      await clock.advance(100);
      expect(given).toEqual([...model].sort(([, a], [, b]) => a - b));
    }),
    { seed: 1, numRuns: 50 },
  );
});
