// A rate limit in memory that has seen a million clients.
import { compare, cpuMicroseconds, type Row } from '../compare.js';
import { IN_MEMORY, type Limiter } from '../limiter/limiters.js';
import { addresses, checkAnswers, decide, measureEach, ROOMY, using } from '../limiter/measure.js';

const KEYS = addresses(1_000_000);
const CALLS = 200_000;

/**
 * Clients do not come back in the order they first came, which is a Map's order in memory. And a
 * string that is read from a request is new, so it does not yet carry the hash that a Map needs.
 */
function returningClients(from: number): string[] {
  return Array.from({ length: CALLS }, (_, index) =>
    Buffer.from(KEYS[((from + index) * 104_729) % KEYS.length] ?? '').toString(),
  );
}

async function microsecondsForDecision(limiter: Limiter): Promise<number> {
  await decide(limiter, KEYS, KEYS.length);
  const [first, timed] = [returningClients(0), returningClients(CALLS)];
  globalThis.gc?.();
  // A full collection discards optimised code.
  await decide(limiter, first, CALLS);
  return (await cpuMicroseconds(() => decide(limiter, timed, CALLS))) / CALLS;
}

/** Heap and buffers in use, once garbage is gone. */
async function bytesInUse(): Promise<number> {
  for (let pass = 0; pass < 3; pass++) {
    globalThis.gc?.();
    await new Promise(setImmediate);
  }
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

async function bytesForKey(limiter: Limiter): Promise<number> {
  const before = await bytesInUse();
  await decide(limiter, KEYS, KEYS.length);
  return ((await bytesInUse()) - before) / KEYS.length;
}

export default async function* (): AsyncIterable<Row> {
  await checkAnswers(IN_MEMORY);
  for (const { title, unit, measure, rounds } of [
    { title: 'A decision', unit: 'µs of CPU', measure: microsecondsForDecision, rounds: 5 },
    { title: 'The size of a key', unit: 'bytes', measure: bytesForKey, rounds: 1 },
  ]) {
    const samples = await measureEach(IN_MEMORY, rounds, (open) => using(open, ROOMY, measure));
    const name = `${title} in memory, among a million`;
    yield compare(samples, { case: name, target: 2, unit, better: 'lower' });
  }
}
