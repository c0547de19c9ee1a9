import { compare, type Row } from '../compare.js';
import { keysOf, type Opener } from '../limiter/contender.js';
import { bytesInUse, callAll, measureEach } from '../limiter/measure.js';
import { MEMORY_PEERS } from '../limiter/memory-peers.js';
import { ALGORITHMS, ours } from '../limiter/ours.js';

/** Slow enough that no bucket refills, and forgets its key, during a measurement. */
const RULE = { limit: 100, windowSeconds: 86_400 };

const SMALLEST_PEER = { 'express-rate-limit': MEMORY_PEERS['express-rate-limit'] };
const USUAL = { count: 100_000, hits: 1, algorithms: ALGORITHMS, peers: SMALLEST_PEER, rounds: 1 };

const CASES = [
  { ...USUAL, peers: MEMORY_PEERS, rounds: 3 },
  { ...USUAL, count: 1_000_000 },
  // A sliding window keeps as much for hits that fall in different slices.
  { ...USUAL, hits: 10, algorithms: ['sliding-log'] as const },
];

export default async function* (): AsyncIterable<Row> {
  for (const { count, hits, algorithms, peers, rounds } of CASES) {
    const keys = keysOf('addresses', count);
    const openers: Record<string, Opener> = { ...peers };
    for (const algorithm of algorithms) openers[algorithm] = ours({ algorithm });
    const samples = await measureEach(openers, RULE, rounds, async (contender) => {
      const before = await bytesInUse();
      await callAll(contender, keys, count * hits);
      return ((await bytesInUse()) - before) / count;
    });
    const each = hits > 1 ? ` with ${hits} hits each` : '';
    for (const algorithm of algorithms) {
      yield compare(samples, {
        case: `Memory per key, ${algorithm}, ${count.toLocaleString('en-US')} keys${each}`,
        target: algorithm.startsWith('sliding') ? 1 : 2,
        unit: 'bytes',
        better: 'lower',
        ours: algorithm,
        peers: Object.keys(peers),
      });
    }
  }
}
