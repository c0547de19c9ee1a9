import { compare, type Row } from '../compare.js';
import { keysOf, type Opener } from '../limiter/contender.js';
import { callAll, cpuNanoseconds, measureEach, ROOMY } from '../limiter/measure.js';
import { MEMORY_PEERS, RLF } from '../limiter/memory-peers.js';
import { ALGORITHMS, ours } from '../limiter/ours.js';

const CALLS = 200_000;
const { throttler, ...fastPeers } = MEMORY_PEERS;
const [, ...OTHER_ALGORITHMS] = ALGORITHMS;

const CASES = [
  // A leaky bucket makes a call wait when its key comes round within the millisecond.
  {
    kind: 'addresses',
    count: 1000,
    others: OTHER_ALGORITHMS.slice(0, -1),
    peers: { ...fastPeers, throttler },
  },
  { kind: 'ids', count: 1000, others: [], peers: fastPeers },
  { kind: 'addresses', count: 100_000, others: OTHER_ALGORITHMS, peers: fastPeers },
  { kind: 'ids', count: 100_000, others: [], peers: fastPeers },
  { kind: 'addresses', count: 1_000_000, others: ['sliding-window'], peers: fastPeers },
] as const;

export default async function* (): AsyncIterable<Row> {
  for (const { kind, count, others, peers } of CASES) {
    const keys = keysOf(kind, count);
    const openers: Record<string, Opener> = { ...peers };
    for (const algorithm of ['fixed-window', ...others] as const)
      openers[algorithm] = ours({ algorithm });
    const samples = await measureEach(
      openers,
      ROOMY,
      count > 100_000 ? 2 : 5,
      async (contender) => {
        await callAll(contender, keys, Math.max(count, 50_000));
        return (await cpuNanoseconds(() => callAll(contender, keys, CALLS))) / CALLS;
      },
    );
    const row = (algorithm: string, against: string[]): Row =>
      compare(samples, {
        case: `Memory decision, ${algorithm}, ${count.toLocaleString('en-US')} ${kind}`,
        target: 2,
        unit: 'ns',
        better: 'lower',
        ours: algorithm,
        peers: against,
      });
    yield row('fixed-window', Object.keys(peers));
    for (const algorithm of others) yield row(algorithm, [RLF]);
  }
}
