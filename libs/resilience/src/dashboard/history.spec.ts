import { expect, it } from '@jest/globals';
import { History } from './history.js';
import { PANELS, refusalRates } from './panels.js';

/** Policy `pN` refuses N calls a second. */
const snapshotAt = (seconds: number): any => ({
  circuits: [],
  queues: [],
  eventLoop: { delayMs: 0 },
  refusals: Array.from({ length: 10 }, (_, n) => ({
    policy: `p${n}`,
    code: 'dropped',
    count: n * seconds,
  })),
});

it('keeps five minutes of rates, for the six busiest series', () => {
  const history = new History();
  for (let seconds = 0; seconds <= 1000; seconds += 2) {
    history.record(snapshotAt(seconds), seconds * 1000);
  }
  expect(history.seriesOf(PANELS[0])).toEqual(
    [4, 5, 6, 7, 8, 9].map((n) => ({ name: `p${n} (dropped)`, values: Array(150).fill(n) })),
  );
  expect(refusalRates(history.recent(snapshotAt(1001), 1_001_000)).get('p3 (dropped)')).toBe(3);
});
