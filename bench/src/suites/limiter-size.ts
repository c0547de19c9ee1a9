import { setTimeout as sleep } from 'node:timers/promises';
import { compare, type Row } from '../compare.js';
import { keysOf, type Opener } from '../limiter/contender.js';
import { bytesInUse, callAll, measureEach, worstOf } from '../limiter/measure.js';
import { MEMORY_PEERS } from '../limiter/memory-peers.js';
import { ALGORITHMS, ours } from '../limiter/ours.js';

const SMALLEST_PEER = { 'express-rate-limit': MEMORY_PEERS['express-rate-limit'] };
const USUAL = {
  count: 100_000,
  hits: 1,
  // Slow enough that no bucket refills, and forgets its key, during a measurement.
  windowSeconds: 86_400,
  algorithms: ['sliding-window'],
  peers: SMALLEST_PEER,
  target: 2,
} as const;

const CASES = [
  { ...USUAL, algorithms: ALGORITHMS, peers: MEMORY_PEERS },
  { ...USUAL, count: 1_000_000 },
  { ...USUAL, hits: 10, windowSeconds: 20, target: 1 },
];

export default async function* (): AsyncIterable<Row> {
  for (const { count, hits, windowSeconds, algorithms, peers, target } of CASES) {
    const keys = keysOf('addresses', count);
    const openers: Record<string, Opener> = { ...peers };
    for (const algorithm of algorithms) openers[algorithm] = ours({ algorithm });
    const samples = await measureEach(openers, { limit: 100, windowSeconds }, 1, async (one) => {
      const before = await bytesInUse();
      for (let hit = 0; hit < hits; hit++) {
        // A sliding window would merge hits that come within a sixtieth of it.
        if (hit > 0) await sleep(Math.ceil((windowSeconds * 1000) / 60) + 1);
        await callAll(one, keys, count);
      }
      return ((await bytesInUse()) - before) / count;
    });
    const each = hits > 1 ? `${hits} hits each, spread out` : 'one hit each';
    const name = `Bytes for a key, ${count.toLocaleString('en-US')} keys, ${each}`;
    const scale = { target, unit: 'bytes', better: 'lower', peers: Object.keys(peers) } as const;
    yield worstOf(
      algorithms.map((ours) => compare(samples, { ...scale, ours, case: `${name}, ${ours}` })),
    );
  }
}
