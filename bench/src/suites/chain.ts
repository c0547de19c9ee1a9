// What users get from a chain of services in trouble, with each contender in turn.
import { Chain } from '../chain/chain.js';
import { hasHaproxy } from '../chain/contenders/haproxy.js';
import { CONTENDERS, type ContenderName } from '../chain/contenders/index.js';
import { PEERS } from '../chain/contenders/peers.js';
import { play, SCENES, USUAL_DIRECTION, warmUp, type Figure, type Scene } from '../chain/scenes.js';
import { USUAL_SHAPE } from '../chain/shape.js';
import { compare, type Row } from '../compare.js';

type Result = Figure & { values: Record<string, number> };

async function measure(): Promise<Map<string, Result>> {
  const results = new Map<string, Result>();
  const chains = new Map<ContenderName, Chain>();
  for (const contender of Object.keys(CONTENDERS) as ContenderName[]) {
    if (contender === 'haproxy' && !hasHaproxy()) {
      console.error('There is no haproxy on the PATH, so it is left out.');
      continue;
    }
    const chain = await Chain.start(contender, USUAL_SHAPE);
    await warmUp(chain);
    chains.set(contender, chain);
  }
  for (const scene of Object.values<Scene>(SCENES)) {
    const playWith = async ([contender, chain]: [ContenderName, Chain]): Promise<void> => {
      for (const figure of (await play(chain, scene, USUAL_DIRECTION)).figures) {
        const title = `${scene.title}: ${figure.name}`;
        const value = Number(figure.value.toFixed(1));
        results.set(title, {
          ...figure,
          values: { ...results.get(title)?.values, [contender]: value },
        });
      }
    };
    if (scene.isLight) await Promise.all([...chains].map(playWith));
    else for (const entry of chains) await playWith(entry);
  }
  for (const chain of chains.values()) await chain.stop();
  return results;
}

/** A share is held to the whole, since a peer's may be 0. A time is held to the best peer's. */
function rowOf(title: string, { unit, target, values }: Result): Row {
  const samples = Object.fromEntries(Object.entries(values).map(([name, one]) => [name, [one]]));
  const peers = Object.keys(PEERS).filter((name) => name in values);
  if (unit === 'ms') return compare(samples, { case: title, unit, target, peers, better: 'lower' });
  return compare(
    { ...samples, all: [100] },
    { case: title, unit, target: target / 100, better: 'higher', peers: ['all'] },
  );
}

export default async function* (): AsyncIterable<Row & Pick<Result, 'values'>> {
  const results = [...(await measure())];
  console.table(Object.fromEntries(results.map(([title, { values }]) => [title, values])));
  for (const [title, result] of results) {
    if ('ours' in result.values) yield { ...rowOf(title, result), values: result.values };
  }
}
