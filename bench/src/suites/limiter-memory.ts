import { compare, type Row } from '../compare.js';
import { keysOf, reordered, type Opener } from '../limiter/contender.js';
import { callAll, cpuNanoseconds, measureEach, ROOMY, worstOf } from '../limiter/measure.js';
import { MEMORY_PEERS, NETWORK_PEERS, RLF } from '../limiter/memory-peers.js';
import { ALGORITHMS, ours } from '../limiter/ours.js';

const CALLS = 200_000;
// Throttler's store, with its timer for each hit, is far behind the others.
const FAST_PEERS = {
  'express-rate-limit': MEMORY_PEERS['express-rate-limit'],
  [RLF]: MEMORY_PEERS[RLF],
};
const USUAL = {
  kind: 'addresses',
  fresh: false,
  algorithms: ['sliding-window'],
  peers: FAST_PEERS,
} as const;
const FEW = { ...USUAL, count: 1000, rounds: 5, target: 1 };
const MANY = { ...USUAL, count: 100_000, rounds: 3, target: 2 };

// A reused string carries the hash that a Map needs; one read from a request does not.
const CASES = [
  // A leaky bucket makes a call wait when its key comes round within the millisecond.
  { ...FEW, algorithms: ['sliding-window', 'fixed-window', 'token-bucket'] },
  { ...FEW, fresh: true },
  { ...FEW, kind: 'ids', fresh: true },
  { ...FEW, kind: 'IPv6 addresses', fresh: true, peers: NETWORK_PEERS, RLF },
  { ...MANY, algorithms: ALGORITHMS.filter((algorithm) => algorithm !== 'sliding-log') },
  { ...MANY, fresh: true },
  { ...MANY, algorithms: ['sliding-log'], fresh: true },
  { ...MANY, count: 1_000_000, fresh: true, rounds: 1 },
] as const;

function freshCopies(keys: string[], length: number): string[] {
  return Array.from({ length }, (_, index) =>
    Buffer.from(keys[index % keys.length] ?? '').toString(),
  );
}

export default async function* (): AsyncIterable<Row> {
  for (const { kind, count, fresh, algorithms, peers, rounds, target } of CASES) {
    const firstVisits = keysOf(kind, count);
    const keys = reordered(firstVisits);
    const openers: Record<string, Opener> = { ...peers };
    for (const algorithm of algorithms) openers[algorithm] = ours({ algorithm });
    const samples = await measureEach(openers, ROOMY, rounds, async (contender) => {
      await callAll(contender, firstVisits, count);
      const timedKeys = fresh ? freshCopies(keys, CALLS) : keys;
      globalThis.gc?.();
      // A full collection discards optimised code.
      await callAll(contender, keys, CALLS / 2);
      return (await cpuNanoseconds(() => callAll(contender, timedKeys, CALLS))) / CALLS;
    });
    const input = `${count.toLocaleString('en-US')} ${kind}, ${fresh ? 'fresh' : 'reused'} strings`;
    const scale = { target, unit: 'ns', better: 'lower', peers: Object.keys(peers) } as const;
    yield worstOf(
      algorithms.map((ours) =>
        compare(samples, { ...scale, ours, case: `Memory decision, ${input}, ${ours}` }),
      ),
    );
  }
}
