import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { DeadlineList } from './deadline-list.js';
import { ManualClock } from '../testing/manual-clock.js';

it('fires exactly the deadlines not removed, on time, from one timer', () => {
  const step = fc.record({ waitMs: fc.nat(60), remove: fc.option(fc.nat()) });
  fc.assert(
    fc.property(fc.array(step, { maxLength: 60 }), (steps) => {
      const clock = new ManualClock();
      const fired = new Map();
      const expected = new Map();
      const list = new DeadlineList(clock, 100, (id) => fired.set(id, clock.now()));
      const added = [];
      for (const [id, { waitMs, remove }] of steps.entries()) {
        added.push(list.add(id));
        expected.set(id, clock.now() + 100);
        expect(clock.pendingTimers).toBe(1);
        const victim = remove === null ? undefined : added[remove % added.length];
        if (victim && list.remove(victim)) expected.delete(victim.item);
        clock.advanceSync(waitMs);
      }
      clock.advanceSync(100);
      expect(fired).toEqual(expected);
      expect(clock.pendingTimers).toBe(0);
    }),
    { seed: 1 },
  );
});
