// Users served in whole systems that are drawn at random, on seeds that nothing was tuned to.
import { compare, type Row } from '../compare.js';
import type { ContenderName } from '../systems/play.js';
import { TROUBLES, type Trouble } from '../systems/system.js';
import { meanOf, playAll, report } from '../systems/tournament.js';

const SEEDS = Array.from({ length: 200 }, (_, n) => 2000 + n);
const CONTENDERS: ContenderName[] = ['plain', 'tuned', 'ours'];

export default async function* (): AsyncIterable<Row> {
  const results = await playAll(SEEDS, CONTENDERS);
  report(results, CONTENDERS);
  for (const [trouble, title] of Object.entries(TROUBLES) as [Trouble, string][]) {
    const means = CONTENDERS.map((name): [string, number[]] => [
      name,
      [meanOf(results, trouble, name)],
    ]);
    const labels = { case: `Random systems: ${title}`, unit: '% of the possible', target: 0.98 };
    yield compare(Object.fromEntries(means), { ...labels, better: 'higher' });
  }
}
