import { digest } from '../../../core/digest.js';
import { heldMember, waitingMember, type SlotsBatch } from './slots.lua.js';

export interface ClaimPool {
  readonly key: string;
  readonly limit: number;
}

/** A slot in Redis, or a request for one. */
export interface Claim<Holder> {
  holder: Holder;
  readonly pool: ClaimPool;
  id: string;
  /** Its priority's rank, and then the time at which Redis put it in line; empty if not in line. */
  place: string;
  state: 'unsent' | 'sent' | 'held' | 'released';
}

interface PoolChanges<Holder> {
  pool: ClaimPool;
  readonly asks: Claim<Holder>[];
  readonly releases: Claim<Holder>[];
  report: boolean;
}

/** Keeps one script short, since Redis serves nobody else meanwhile. */
const LARGEST_BATCH = 500;

/** What Redis has yet to be told, by key. */
export class Outbox<Holder> {
  private readonly changes = new Map<string, PoolChanges<Holder>>();
  private kept: string[] = [];

  constructor(private readonly instance: string) {}

  get isEmpty(): boolean {
    return this.changes.size === 0;
  }

  ask(claim: Claim<Holder>): void {
    this.changesOf(claim.pool).asks.push(claim);
  }

  release(claim: Claim<Holder>): void {
    this.changesOf(claim.pool).releases.push(claim);
  }

  /** States a slot that is in use already, whatever the limit. */
  keep({ pool, id }: Claim<Holder>): void {
    this.kept.push('0', heldMember(nameOf(pool), this.instance, id));
  }

  /** Asks which of the pool's slots this instance has. */
  report(pool: ClaimPool): void {
    this.changesOf(pool).report = true;
  }

  clear(): void {
    this.changes.clear();
    this.kept = [];
  }

  take(): { batch: SlotsBatch; asked: Claim<Holder>[] } {
    const batch: SlotsBatch = [[], this.kept, []];
    const asked: Claim<Holder>[] = [];
    this.kept = [];
    let room = LARGEST_BATCH;
    for (const [key, changes] of this.changes) {
      const name = nameOf(changes.pool);
      const releases = changes.releases.splice(0, room);
      const asks = changes.asks.splice(0, room - releases.length);
      for (const { id, place } of releases) {
        // A waiter that leaves may have been given a slot meanwhile.
        batch[0].push(heldMember(name, this.instance, id));
        if (place) batch[0].push(waitingMember(name, place, this.instance, id));
      }
      const idsAndPlaces: string[] = [];
      for (const claim of asks) {
        if (claim.state !== 'unsent') continue;
        claim.state = 'sent';
        asked.push(claim);
        idsAndPlaces.push(claim.id, claim.place);
      }
      batch[2].push([name, changes.pool.limit, changes.report, idsAndPlaces]);
      // A key with more to send goes to the back, so that its flood delays no other.
      this.changes.delete(key);
      if (changes.asks.length + changes.releases.length > 0) this.changes.set(key, changes);
      if ((room -= releases.length + asks.length + 1) <= 0) break;
    }
    return { batch, asked };
  }

  private changesOf(pool: ClaimPool): PoolChanges<Holder> {
    let changes = this.changes.get(pool.key);
    if (changes) changes.pool = pool;
    else this.changes.set(pool.key, (changes = { pool, asks: [], releases: [], report: false }));
    return changes;
  }
}

/** A key may be a secret, such as an API key. */
function nameOf({ key }: ClaimPool): string {
  return key ? digest(key) : '-';
}
