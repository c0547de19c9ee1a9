import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { compare, type Row } from '../compare.js';
import type { FloodResult } from '../limiter/key-flood.js';

const HEAP_CAP_MB = 256;
const LONGEST_PAUSE_MS = 20;
const FLOOD = fileURLToPath(new URL('../limiter/key-flood.js', import.meta.url));

/** These rows have no peer: each is held against a fixed bound. */
function againstBound(name: string, unit: string, ours: number[], bound: number): Row {
  const samples = { ours, 'the bound': ours.map(() => bound) };
  return compare(samples, { case: name, target: 1, unit, better: 'lower', peers: ['the bound'] });
}

export default async function* (): AsyncIterable<Row> {
  for (const [fate, windowSeconds] of [
    ['evicted', 3600],
    ['expiring', 1],
  ] as const) {
    const results: FloodResult[] = [];
    for (let round = 0; round < 2; round++) {
      const args = [
        '--expose-gc',
        `--max-old-space-size=${HEAP_CAP_MB}`,
        FLOOD,
        `${windowSeconds}`,
      ];
      const { stdout } = await promisify(execFile)(process.execPath, args);
      results.push(JSON.parse(stdout) as FloodResult);
    }
    const name = `Ten million keys, ${fate}`;
    const pauses = results.map(({ longestPauseMs }) => longestPauseMs);
    const peaks = results.map(({ peakResidentMb }) => peakResidentMb);
    yield againstBound(`${name}: longest pause`, 'ms', pauses, LONGEST_PAUSE_MS);
    yield againstBound(`${name}: peak size of the process`, 'MB', peaks, HEAP_CAP_MB);
  }
}
