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
  /** The pool as Redis knows it, once that has been worked out. */
  poolName: string | undefined;
  id: string;
  /** Its priority's rank, and then the time at which Redis put it in line; empty if not in line. */
  place: string;
  state: 'unsent' | 'sent' | 'held' | 'released';
}

interface PoolChanges<Holder> {
  pool: ClaimPool;
  readonly name: string;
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
    this.changesOf(claim).asks.push(claim);
  }

  release(claim: Claim<Holder>): void {
    this.changesOf(claim).releases.push(claim);
  }

  /** States a slot that is in use already, whatever the limit. */
  keep(claim: Claim<Holder>): void {
    this.kept.push('0', heldMember(nameOf(claim), this.instance, claim.id));
  }

  /** Asks which slots of the claim's pool this instance has. */
  report(claim: Claim<Holder>): void {
    this.changesOf(claim).report = true;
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
      const { name } = changes;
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

  private changesOf(claim: Claim<Holder>): PoolChanges<Holder> {
    const { pool } = claim;
    let changes = this.changes.get(pool.key);
    if (!changes) {
      changes = { pool, name: nameOf(claim), asks: [], releases: [], report: false };
      this.changes.set(pool.key, changes);
    }
    changes.pool = pool;
    claim.poolName = changes.name;
    return changes;
  }
}

/** A key may be a secret, such as an API key. */
function nameOf({ pool, poolName }: Claim<unknown>): string {
  return poolName ?? (pool.key ? digest(pool.key) : '-');
}
