// Run by the limiter-redis suite. It prints the decisions a second of a process that has just begun.
import 'reflect-metadata';
import { keysOf, using } from './contender.js';
import { callAll, ROOMY } from './measure.js';
import { ours } from './ours.js';
import { moduleFor } from './redis-load.js';
import { rlfOnRedis, throttlerOnRedis } from './redis-peers.js';

const WARM_UP_CALLS = 15_000;
const CALLERS = 100;

const [name, url = '', rulesText] = process.argv.slice(2);
const rules = Number(rulesText);
const calls = 60_000 / rules;
const keys = keysOf('addresses', 10_000);
const peer = name === 'throttler' ? throttlerOnRedis : rlfOnRedis;
const open =
  name === 'ours' ? ours({ onStoreError: 'deny' }, moduleFor(url), rules) : peer(url, rules);

await using(open, ROOMY, async (contender) => {
  await callAll(contender, keys, WARM_UP_CALLS, CALLERS);
  const startedAt = performance.now();
  await callAll(contender, keys, calls, CALLERS);
  process.stdout.write(`${(1000 * calls) / (performance.now() - startedAt)}`);
});
