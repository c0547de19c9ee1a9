import { compare, type Row } from '../compare.js';
import { keysOf, type Opener } from '../limiter/contender.js';
import { bytesInUse, callAll, measureEach } from '../limiter/measure.js';
import { MEMORY_PEERS } from '../limiter/memory-peers.js';
import { ALGORITHMS, ours } from '../limiter/ours.js';

/** Slow enough that no bucket refills, and forgets its key, during a measurement. */
const RULE = { limit: 100, windowSeconds: 86_400 };

const CASES = [
  { count: 100_000, peers: MEMORY_PEERS, rounds: 3 },
  {
    count: 1_000_000,
    peers: { 'express-rate-limit': MEMORY_PEERS['express-rate-limit'] },
    rounds: 1,
  },
];

export default async function* (): AsyncIterable<Row> {
  for (const { count, peers, rounds } of CASES) {
    const keys = keysOf('addresses', count);
    const openers: Record<string, Opener> = { ...peers };
    for (const algorithm of ALGORITHMS) openers[algorithm] = ours({ algorithm });
    const samples = await measureEach(openers, RULE, rounds, async (contender) => {
      const before = await bytesInUse();
      await callAll(contender, keys, count);
      return ((await bytesInUse()) - before) / count;
    });
    for (const algorithm of ALGORITHMS) {
      yield compare(samples, {
        case: `Memory per key, ${algorithm}, ${count.toLocaleString('en-US')} keys`,
        target: algorithm.startsWith('sliding') ? 1 : 2,
        unit: 'bytes',
        better: 'lower',
        ours: algorithm,
        peers: Object.keys(peers),
      });
    }
  }
}
