// npm run test:faults -- [--short] [--seed TEXT] [--rounds N] [fault ...]
import assert from 'node:assert/strict';
import { randomInt } from 'node:crypto';
import { parseArgs } from 'node:util';
import { strikeBilling } from './billing.js';
import { FAULTS } from './faults.js';
import { Random } from './random.js';
import { strikeReleases } from './releases.js';
import { RESTARTS } from './restarts.js';
import { strikeSlots } from './slots.js';
import { strikeTenants } from './tenants.js';
import { strikeInTurn } from './trial.js';

/** Faults that set up their own processes and Redis. Each gives whether its checks passed. */
const STANDALONE: Record<string, (seed: string) => Promise<boolean[]>> = {
  ...RESTARTS,
  'shared-slots': strikeSlots,
  'sick-tenants': (seed) => strikeTenants(seed, values.short ?? false),
  'two-releases': strikeReleases,
  billing: (seed) => strikeBilling(seed, values.short),
};

/** It builds the last release from git, which a shallow clone does not have. */
const LONG_ONLY = ['two-releases'];

const { values, positionals: chosen } = parseArgs({
  options: { short: { type: 'boolean' }, seed: { type: 'string' }, rounds: { type: 'string' } },
  allowPositionals: true,
});
const seed = values.seed ?? (values.short ? '1' : `${randomInt(1e9)}`);
const rounds = Number(values.rounds ?? (values.short ? 1 : 2));
assert(Number.isInteger(rounds) && rounds > 0, '--rounds must be a whole number above 0');
const names = [...FAULTS.map(({ name }) => name), ...Object.keys(STANDALONE)];
for (const name of chosen) assert(names.includes(name), `${name} is none of ${names.join(', ')}`);

const faults = FAULTS.filter(({ name, longOnly }) =>
  chosen.length > 0 ? chosen.includes(name) : !(values.short && longOnly),
);
// One fleet lives through every fault of a single server. A failover uses its replica up.
const onOneServer = faults.filter(({ topology }) => topology === 'single');
const failovers = faults.filter(({ topology }) => topology !== 'single').map((fault) => [fault]);

console.log(`Seed ${seed}`);
const results: boolean[] = [];
for (let round = 1; round <= rounds; round++) {
  const roundSeed = `${seed}/${round}`;
  for (const series of [new Random(roundSeed).shuffle(onOneServer), ...failovers]) {
    if (series.length > 0) results.push(...(await strikeInTurn(series, roundSeed)));
  }
  for (const [name, strike] of Object.entries(STANDALONE)) {
    const isDue =
      chosen.length > 0 ? chosen.includes(name) : !(values.short && LONG_ONLY.includes(name));
    if (isDue) results.push(...(await strike(roundSeed)));
  }
}
const failed = results.filter((passed) => !passed).length;
const took = `${Math.round(process.uptime())} s`;
console.log(`${results.length - failed} passed, ${failed} failed, in ${took} with --seed ${seed}`);
process.exitCode = failed === 0 ? 0 : 1;
