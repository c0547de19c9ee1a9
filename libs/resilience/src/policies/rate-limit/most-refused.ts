import type { Clock } from '../../core/clock.js';
import { Fingerprint } from './stores/memory/fingerprint.js';

/** A count covers the present half and the one before it. */
const HALF_MS = 150_000;
const MOST_CLIENTS = 256;
const MOST_LISTED = 50;

export interface RefusedClient {
  client: string;
  count: number;
}

interface Tally {
  readonly client: string;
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

  add(key: string, client: string): void {
    if (this.tallies.size >= MOST_CLIENTS) this.clearOut();
    this.tallies.set(this.idOf(key), { client, recent: 1, earlier: 0, weight: 1 });
  }

  top(): RefusedClient[] {
    this.age();
    const counts = new Map<string, number>();
    for (const { client, recent, earlier } of this.tallies.values()) {
      counts.set(client, (counts.get(client) ?? 0) + recent + earlier);
    }
    return Array.from(counts, ([client, count]) => ({ client, count }))
      .sort((a, b) => b.count - a.count)
      .slice(0, MOST_LISTED);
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
