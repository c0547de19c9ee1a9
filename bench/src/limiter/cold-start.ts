// Run by the limiter-redis suite. It prints the decisions a second of a process that has just begun.
import 'reflect-metadata';
import assert from 'node:assert/strict';
import { onRedis } from './limiters.js';
import { addresses, decide, ROOMY, using } from './measure.js';

const WARM_UP_CALLS = 15_000;
const CALLS = 60_000;
const CALLERS = 100;

const [name = '', url = ''] = process.argv.slice(2);
const open = onRedis(url)[name];
assert.ok(open, `No contender is named ${name}`);
const keys = addresses(10_000);

await using(open, ROOMY, async (limiter) => {
  await decide(limiter, keys, WARM_UP_CALLS, CALLERS);
  process.stdout.write(`${await decide(limiter, keys, CALLS, CALLERS)}`);
});
