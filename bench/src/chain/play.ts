// Plays chosen scenes with chosen contenders, on a chain of any shape. For example:
//   node bench/dist/bench/src/chain/play.js opossum overload slow --parallel --services 4 --timeline
import { parseArgs } from 'node:util';
import { Chain } from './chain.js';
import { CONTENDERS, type ContenderName } from './contenders/index.js';
import { arrivalsIn, servedIn, waitMs } from './figures.js';
import { FURTHER_SCENES, play, SCENES, USUAL_DIRECTION, warmUp, type Scene } from './scenes.js';
import { USUAL_SHAPE } from './shape.js';
import type { Visit } from './users.js';

const USUAL = { ...USUAL_SHAPE, ...USUAL_DIRECTION, cold: false, timeline: false };
const KNOWN_SCENES: Record<string, Scene> = { ...SCENES, ...FURTHER_SCENES };

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: Object.fromEntries(
    Object.entries(USUAL).map(([name, usual]) => [
      name,
      { type: typeof usual === 'boolean' ? 'boolean' : 'string' } as const,
    ]),
  ),
});
const given = Object.entries(values).map(([name, value]) => [
  name,
  value === true || Number(value),
]);
const settings = { ...USUAL, ...Object.fromEntries(given) } as typeof USUAL;
const contenders = positionals.filter((name): name is ContenderName => name in CONTENDERS);
const scenes = positionals.flatMap((name) => KNOWN_SCENES[name] ?? []);

if (contenders.length === 0 || contenders.length + scenes.length < positionals.length) {
  const options = Object.entries(USUAL).map(([name, usual]) => `--${name} ${usual || ''}`.trim());
  console.error(`Contenders: ${Object.keys(CONTENDERS).join(', ')}`);
  console.error(`Scenes: ${Object.keys(KNOWN_SCENES).join(', ')}`);
  console.error(`Options, as they are unless given: ${options.join(', ')}`);
  process.exit(1);
}

/** For each second: the orders served in it, and what became of the users who arrived in it. */
function printTimeline(visits: Visit[]): void {
  for (let from = 0; from < (visits.at(-1)?.arrivedAt ?? 0); from += 1000) {
    const second = { from, to: from + 1000 };
    const arrivals = arrivalsIn(second, visits);
    const tries: Record<string, number> = {};
    for (const end of arrivals.flatMap((visit) => visit.tries)) tries[end] = (tries[end] ?? 0) + 1;
    const waits = [0.5, 1].map((share) => Math.round(waitMs(share, arrivals)));
    console.log(
      `  ${from / 1000} s: ${arrivals.length} came, ${servedIn(second, visits)} served,`,
      `median ${waits.join(' ms, longest ')} ms, tries ${JSON.stringify(tries)}`,
    );
  }
}

for (const contender of contenders) {
  const chain = await Chain.start(contender, settings);
  if (!settings.cold) await warmUp(chain);
  for (const scene of scenes.length > 0 ? scenes : Object.values(SCENES)) {
    const { figures, visits } = await play(chain, scene, settings);
    const results = figures.map(({ name, value, unit }) => `${name} ${value.toFixed(1)} ${unit}`);
    console.log(`${contender}: ${scene.title}: ${results.join('; ')}`);
    if (settings.timeline) printTimeline(visits);
  }
  await chain.stop();
}
