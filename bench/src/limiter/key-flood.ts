// Run by the limiter-flood suite in a process with a capped heap.
import 'reflect-metadata';
import assert from 'node:assert/strict';
import { existsSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { KEY_KINDS, passes, using } from './contender.js';
import { bytesInUse } from './measure.js';
import { ours } from './ours.js';

export interface FloodResult {
  longestPauseMs: number;
  peakResidentMb: number;
}

const KEYS = 10_000_000;
const KEYS_PER_TURN = 500;
const SCHEDULER_STATS = '/proc/thread-self/schedstat';
const windowSeconds = Number(process.argv[2]);

/** Wall time, less the time that Linux reports this thread as waiting for a core. */
function ownTimeMs(): number {
  const stats = existsSync(SCHEDULER_STATS) ? readFileSync(SCHEDULER_STATS, 'utf8') : '0 0';
  return performance.now() - Number(stats.split(' ')[1]) / 1e6;
}

let longestPauseMs = 0;

async function timed(turn: () => Promise<unknown>): Promise<void> {
  const startedAt = ownTimeMs();
  await turn();
  longestPauseMs = Math.max(longestPauseMs, ownTimeMs() - startedAt);
}

await using(ours({ block: '1h' }), { limit: 2, windowSeconds }, async (contender) => {
  for (let call = 0; call < 3; call++) await contender.call('blocked');
  const bytesBefore = await bytesInUse();
  for (let first = 0; first < KEYS; first += KEYS_PER_TURN) {
    await timed(async () => {
      for (let key = first; key < first + KEYS_PER_TURN; key++) {
        assert.ok(contender.isAllowed(await contender.call(KEY_KINDS.addresses(key))));
      }
      await new Promise(setImmediate);
    });
  }
  if (windowSeconds < 10) {
    const expiredAt = performance.now() + (windowSeconds + 1) * 1000;
    while (performance.now() < expiredAt) await timed(() => sleep(1));
    assert.ok((await bytesInUse()) - bytesBefore < 2 ** 21, 'memory was not returned');
  }
  assert.equal(await passes(contender, 'blocked'), false);
});

const result: FloodResult = {
  longestPauseMs,
  peakResidentMb: process.resourceUsage().maxRSS / 1024,
};
console.log(JSON.stringify(result));
