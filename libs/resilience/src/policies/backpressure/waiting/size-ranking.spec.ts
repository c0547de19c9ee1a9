import { expect, it } from '@jest/globals';
import fc from 'fast-check';
import { SizeRanking } from './size-ranking.js';

it('always knows a largest item', () => {
  const steps = fc.array(fc.tuple(fc.nat(5), fc.nat(2)), { maxLength: 200, size: 'max' });
  const property = fc.property(steps, (script) => {
    const ranking = new SizeRanking();
    const items = Array.from({ length: 6 }, () => ({ rank: 0, size: 0 }));
    for (const [index, grow] of script) {
      const item = items[index];
      const grows = grow > 0 || item.size === 0;
      item.size += grows ? 1 : -1;
      ranking[grows ? 'grew' : 'shrank'](item);
      expect(ranking.largest?.size ?? 0).toBe(Math.max(...items.map(({ size }) => size)));
    }
  });
  fc.assert(property, { seed: 1, numRuns: 50 });
});
