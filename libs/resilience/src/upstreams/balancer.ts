import { median } from '../core/latencies.js';
import type { Replica } from './replica.js';

const SLOW_FACTOR = 4;
/** A difference that nobody would feel is no reason to lose a replica. */
const SLOW_MARGIN_MS = 25;
const MORE_FAILURES = 4;

export type Balance = 'least-busy' | 'in-order';

/** Chooses among replicas that are up. One that has lately returned is often passed over. */
export function choose(
  replicas: readonly Replica[],
  balance: Balance,
  now: number,
  random: () => number,
): Replica | undefined {
  const sharing = replicas.filter((replica) => random() < replica.share(now));
  const candidates = sharing.length > 0 ? sharing : replicas;
  if (balance === 'in-order') return candidates[0];
  const fewest = Math.min(...candidates.map((replica) => replica.load(now)));
  const idlest = candidates.filter((replica) => replica.load(now) === fewest);
  return idlest[Math.floor(random() * idlest.length)];
}

/**
 * Whether a replica at its best is much slower than its peers at their worst, or fails much more.
 * The others may have no room for its share, so chance must not do this. The last has no peers.
 */
export function isOutlier(replica: Replica, peers: readonly Replica[], now: number): boolean {
  const known = peers.filter(({ hasRecord }) => hasRecord);
  const usualFailures = median(known.map(({ pastFailures }) => pastFailures));
  const usualMs = median(known.flatMap((peer) => peer.longestMs(now) ?? []));
  return (
    replica.recentFailures >= 2 * usualFailures + MORE_FAILURES ||
    replica.leastMs > Math.max(SLOW_FACTOR * usualMs, usualMs + SLOW_MARGIN_MS)
  );
}
