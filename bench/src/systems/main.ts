// Plays chosen contenders and troubles on a range of seeds. For example:
//   node bench/dist/bench/src/systems/main.js plain ours overload slow --from 0 --count 56
import { parseArgs } from 'node:util';
import { CONTENDERS, type ContenderName } from './play.js';
import { drawSystem, TROUBLES } from './system.js';
import { playAll, report } from './tournament.js';

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    from: { type: 'string', default: '0' },
    count: { type: 'string', default: '28' },
    json: { type: 'boolean' },
  },
});
const contenders = positionals.filter((name): name is ContenderName => name in CONTENDERS);
const troubles = positionals.filter((name) => name in TROUBLES);
if (contenders.length === 0 || contenders.length + troubles.length < positionals.length) {
  console.error(`Contenders: ${Object.keys(CONTENDERS).join(', ')}`);
  console.error(`Troubles: ${Object.keys(TROUBLES).join(', ')}`);
  process.exit(1);
}

const seeds = Array.from(
  { length: Number(values.count) },
  (_, n) => Number(values.from) + n,
).filter((seed) => troubles.length === 0 || troubles.includes(drawSystem(seed).trouble));
const results = await playAll(seeds, contenders);
if (values.json) console.log(JSON.stringify(results));
else report(results, contenders);
