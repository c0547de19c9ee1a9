import { expect, it } from '@jest/globals';
import { ChartHistory, mergeSeries } from './charts.js';

it('keeps five minutes of rates, for the six busiest series', () => {
  const history = new ChartHistory();
  for (let seconds = 0; seconds <= 1000; seconds += 2) {
    const rateLimits = Array.from({ length: 10 }, (_, n) => ({
      name: `p${n}`,
      totals: { refused: n * seconds },
    }));
    history.record({ rateLimits, gates: [], circuits: [], queues: [] } as any);
  }
  expect(history.charts().refused).toEqual(
    [4, 5, 6, 7, 8, 9].map((n) => ({ name: `p${n}`, values: Array(150).fill(n) })),
  );
});

it("lines up a new instance's points with the latest, and adds no fleet-wide figure twice", () => {
  const lines = ['own', 'whole'].flatMap((name) => [
    { name, values: [1, 2, 3] },
    { name, values: [4] },
  ]);
  expect(mergeSeries(lines, (name) => name === 'whole')).toEqual([
    { name: 'own', values: [1, 2, 7] },
    { name: 'whole', values: [1, 2, 4] },
  ]);
});
