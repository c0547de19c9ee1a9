// Runs the suites that are named, or all of them, and prints their rows.
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { parseArgs } from 'node:util';
import type { Row } from './compare.js';

const { values, positionals } = parseArgs({
  options: { json: { type: 'boolean' } },
  allowPositionals: true,
});

const suites = readdirSync(new URL('suites', import.meta.url)).map((file) => file.slice(0, -3));
const unknown = positionals.filter((name) => !suites.includes(name));
if (unknown.length > 0) {
  throw new Error(`No suite named ${unknown.join(', ')}. The suites are ${suites.join(', ')}.`);
}

const figure = (value: number): string => Number(value.toPrecision(3)).toLocaleString('en-US');

function describe(row: Row): string {
  const ratio = `${figure(row.ratio)}x (${row.spread.map(figure).join(' to ')})`;
  const verdict = `target ${row.target}x ${row.ratio >= row.target ? 'met' : 'MISSED'}`;
  const figures = `${figure(row.ours)} against ${figure(row.peer)} ${row.unit} (${row.peerName})`;
  return `${row.case}\n    ${ratio}, ${verdict}: ${figures}`;
}

const rows: Row[] = [];
for (const suite of positionals.length > 0 ? positionals : suites) {
  // A suite's own output goes to stderr, so that stdout can be pure JSON.
  const child = fork(new URL('run-suite.js', import.meta.url), [suite], {
    execArgv: ['--expose-gc', ...process.execArgv],
    stdio: ['ignore', 2, 2, 'ipc'],
  });
  child.on('message', (row: Row) => {
    rows.push(row);
    (values.json ? console.error : console.log)(describe(row));
  });
  const [exitCode] = (await once(child, 'close')) as [number | null];
  if (exitCode !== 0) {
    console.error(`The ${suite} suite failed.`);
    process.exitCode = 1;
  }
}
if (values.json) console.log(JSON.stringify(rows, null, 2));
