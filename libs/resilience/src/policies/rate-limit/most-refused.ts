import type { Clock } from '../../core/clock.js';
import { Fingerprint } from './stores/memory/fingerprint.js';

/** A count covers the present half and the one before it. */
const HALF_MS = 150_000;
const MOST_CLIENTS = 256;
const MOST_LISTED = 50;

/** A client, and how often a rule refused it in the last minutes. */
export interface RefusedClient {
  client: string;
  /** The field of a ban that takes `client`. Unset for a label or a digest, which none takes. */
  kind?: 'address' | 'user' | undefined;
  count: number;
}

export type ClientName = Omit<RefusedClient, 'count'>;

/** Adds up the counts of each client, and gives the `most` highest. */
export function mostOf(counts: readonly RefusedClient[], most: number): RefusedClient[] {
  const totals = new Map<string, RefusedClient>();
  for (const { count, ...name } of counts) {
    const id = JSON.stringify([name.kind, name.client]);
    totals.set(id, { ...name, count: count + (totals.get(id)?.count ?? 0) });
  }
  return [...totals.values()].sort((a, b) => b.count - a.count).slice(0, most);
}

interface Tally {
  readonly name: ClientName;
  recent: number;
  earlier: number;
  /** Its claim to stay, which every clear-out wears down, so a newcomer can outgrow it. */
  weight: number;
}

/**
 * The clients refused most in the last minutes, in bounded memory (the summary of Misra and Gries).
 * A count is never too high, and is exact unless the client was once cleared out.
 */
export class MostRefused {
  private readonly tallies = new Map<number, Tally>();
  private readonly fingerprint = new Fingerprint();
  private halfEndsAt = -Infinity;

  constructor(private readonly clock: Clock) {}

  /** Returns false for a client that it does not know, which is then for `add`. */
  count(key: string): boolean {
    this.age();
    const tally = this.tallies.get(this.idOf(key));
    if (!tally) return false;
    tally.recent++;
    tally.weight++;
    return true;
  }

  add(key: string, name: ClientName): void {
    if (this.tallies.size >= MOST_CLIENTS) this.clearOut();
    this.tallies.set(this.idOf(key), { name, recent: 1, earlier: 0, weight: 1 });
  }

  top(): RefusedClient[] {
    this.age();
    const counts = Array.from(this.tallies.values(), ({ name, recent, earlier }) => ({
      ...name,
      count: recent + earlier,
    }));
    return mostOf(counts, MOST_LISTED);
  }

  /** A key may be a secret, so it is not kept. */
  private idOf(key: string): number {
    this.fingerprint.read(key);
    return this.fingerprint.high;
  }

  private clearOut(): void {
    const weights = Float64Array.from(this.tallies.values(), ({ weight }) => weight).sort();
    const median = weights[weights.length >> 1] ?? 0;
    for (const [id, tally] of this.tallies) {
      if ((tally.weight -= median) <= 0) this.tallies.delete(id);
    }
  }

  private age(): void {
    const now = this.clock.now();
    if (now < this.halfEndsAt) return;
    if (now >= this.halfEndsAt + HALF_MS) {
      this.tallies.clear();
      this.halfEndsAt = now;
    }
    this.halfEndsAt += HALF_MS;
    for (const [id, tally] of this.tallies) {
      if (tally.recent === 0) this.tallies.delete(id);
      tally.weight = Math.min(tally.weight, tally.recent);
      tally.earlier = tally.recent;
      tally.recent = 0;
    }
  }
}
