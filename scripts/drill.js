// npm run drill -- [SCENE...]
// Starts the sample on loopback and rehearses each kind of trouble against it.
import { CHAIN_SCENES, startChain } from './drill/chain-scenes.js';
import { INCIDENT_SCENES } from './drill/incident-scenes.js';
import { INSTANCE_SCENES } from './drill/instance-scenes.js';
import { PROVIDER_SCENES } from './drill/provider-scenes.js';
import { startFleet, startInstance, stopAll } from './drill/stages.js';
import { buildSample } from './lib/compile.js';
import { installPackages } from './lib/install.js';
import { fail } from './lib/run.js';

const ACTS = [
  [startInstance, INSTANCE_SCENES],
  [startFleet, [...PROVIDER_SCENES, ...INCIDENT_SCENES]],
  [startChain, CHAIN_SCENES],
];

const known = ACTS.flatMap(([, scenes]) => scenes);
const asked = process.argv.slice(2).map((name) => name.toLowerCase());
const unknown = asked.find((name) => !known.some((scene) => scene.name === name));
if (unknown !== undefined) {
  const list = known.map(({ name, title }) => `  ${name.padEnd(12)} ${title}`);
  fail([`There is no scene '${unknown}'. The scenes are:`, ...list].join('\n'));
}

installPackages();
const mainFile = buildSample();
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1));

const say = (line) => console.log(`  ${line}`);
const totals = { passed: 0, failed: 0 };
for (const [start, scenes] of ACTS) {
  const chosen = scenes.filter(({ name }) => asked.length === 0 || asked.includes(name));
  if (chosen.length === 0) continue;
  const stage = await start(mainFile);
  for (const { name, title, play } of chosen) {
    console.log(`\n[${name}] ${title}`);
    try {
      await play(stage, say);
      totals.passed++;
      say('PASS');
    } catch (error) {
      totals.failed++;
      say(`FAIL: ${error.message}`);
    }
  }
  await stopAll();
}

console.log(`\n${totals.passed} passed, ${totals.failed} failed`);
process.exit(totals.failed > 0 ? 1 : 0);
