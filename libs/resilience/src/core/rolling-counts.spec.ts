import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { RollingCounts } from './rolling-counts.js';

it('holds everything from the last nine tenths of the window and nothing older than the window', () => {
  const gaps = fc.array(fc.oneof(fc.nat(150), fc.nat(1200)), { maxLength: 80 });
  fc.assert(
    fc.property(gaps, (waits) => {
      const counts = new RollingCounts(1000, 2);
      const times = [];
      let now = 0;
      for (const wait of waits) {
        counts.advance((now += wait));
        counts.add(1);
        times.push(now);
        expect(counts.total(0)).toBe(0);
        expect(counts.total(1)).toBeGreaterThanOrEqual(times.filter((t) => now - t <= 900).length);
        expect(counts.total(1)).toBeLessThanOrEqual(times.filter((t) => now - t < 1000).length);
      }
    }),
    { seed: 1 },
  );
});
