import { compare, type Row } from '../compare.js';
import { keysOf, reordered, type Opener } from '../limiter/contender.js';
import { callAll, cpuNanoseconds, measureEach, ROOMY } from '../limiter/measure.js';
import { MEMORY_PEERS, NETWORK_PEERS, RLF } from '../limiter/memory-peers.js';
import { ALGORITHMS, ours } from '../limiter/ours.js';

const SCALE = { target: 2, unit: 'ns', better: 'lower' } as const;
const { throttler, ...fastPeers } = MEMORY_PEERS;
const [, ...OTHER_ALGORITHMS] = ALGORITHMS;
const USUAL = {
  kind: 'addresses',
  count: 1000,
  fresh: false,
  others: [],
  peers: fastPeers,
} as const;

// A reused string carries the hash that a Map needs; one read from a request does not.
const CASES = [
  // A leaky bucket makes a call wait when its key comes round within the millisecond.
  { ...USUAL, others: OTHER_ALGORITHMS.slice(0, -1), peers: { ...fastPeers, throttler } },
  { ...USUAL, fresh: true },
  { ...USUAL, kind: 'ids' },
  { ...USUAL, kind: 'IPv6 addresses', peers: NETWORK_PEERS },
  { ...USUAL, count: 100_000, others: OTHER_ALGORITHMS },
  { ...USUAL, count: 100_000, fresh: true },
  { ...USUAL, count: 100_000, kind: 'ids' },
  { ...USUAL, count: 1_000_000, others: ['sliding-window'] },
] as const;

function freshCopies(keys: string[], length: number): string[] {
  return Array.from({ length }, (_, index) =>
    Buffer.from(keys[index % keys.length] ?? '').toString(),
  );
}

export default async function* (): AsyncIterable<Row> {
  const calls = 200_000;
  for (const { kind, count, fresh, others, peers } of CASES) {
    const firstVisits = keysOf(kind, count);
    const keys = reordered(firstVisits);
    const openers: Record<string, Opener> = { ...peers };
    for (const algorithm of ['fixed-window', ...others] as const)
      openers[algorithm] = ours({ algorithm });
    const samples = await measureEach(
      openers,
      ROOMY,
      count > 100_000 ? 2 : count > 1000 ? 3 : 5,
      async (contender) => {
        await callAll(contender, firstVisits, count);
        const timedKeys = fresh ? freshCopies(keys, calls) : keys;
        globalThis.gc?.();
        // A full collection discards optimised code.
        await callAll(contender, keys, calls / 2);
        return (await cpuNanoseconds(() => callAll(contender, timedKeys, calls))) / calls;
      },
    );
    const input = `${count.toLocaleString('en-US')} ${kind}, ${fresh ? 'fresh' : 'reused'} strings`;
    const row = (algorithm: string, against: string[]): Row =>
      compare(samples, {
        ...SCALE,
        case: `Memory decision, ${algorithm}, ${input}`,
        ours: algorithm,
        peers: against,
      });
    yield row('fixed-window', Object.keys(peers));
    for (const algorithm of others) yield row(algorithm, [RLF]);
  }
}
