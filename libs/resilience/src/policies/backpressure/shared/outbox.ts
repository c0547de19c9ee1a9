import { digest } from '../../../core/digest.js';
import { heldMember, waitingMembers, type SlotsBatch } from './slots.lua.js';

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

type InPool = Pick<Claim<unknown>, 'pool' | 'poolName'>;

interface PoolChanges<Holder> {
  pool: ClaimPool;
  readonly name: string;
  readonly asks: Claim<Holder>[];
  readonly releases: Claim<Holder>[];
  readonly collects: Claim<Holder>[];
  report: boolean;
}

/** Keeps one script short, since Redis serves nobody else meanwhile. */
const LARGEST_BATCH = 500;

/** What Redis has yet to be told, by key. */
export class Outbox<Holder> {
  private readonly changes = new Map<string, PoolChanges<Holder>>();
  private kept: string[] = [];
  /** Set when Redis is to be asked even if nothing has changed. */
  private silent: string[] | undefined;

  constructor(private readonly instance: string) {}

  get isEmpty(): boolean {
    return this.changes.size === 0 && !this.silent;
  }

  ask(claim: Claim<Holder>): void {
    this.changesOf(claim).asks.push(claim);
  }

  release(claim: Claim<Holder>): void {
    this.changesOf(claim).releases.push(claim);
  }

  /** States a slot that is in use already, whatever the limit. */
  keep(claim: Claim<Holder>): void {
    this.kept.push(heldMember(nameOf(claim), this.instance, claim.id));
  }

  /** Takes a slot that Redis has set aside for the claim. */
  collect(claim: Claim<Holder>): void {
    this.changesOf(claim).collects.push(claim);
  }

  /** Checks that Redis still has the lease, and has it drop the waiters of silent instances. */
  check(silent: string[]): void {
    this.silent = silent;
  }

  /** Asks which slots of a pool this instance has, and has its free ones handed out. */
  report(pool: ClaimPool): void {
    this.changesOf({ pool, poolName: undefined }).report = true;
  }

  clear(): void {
    this.changes.clear();
    this.kept = [];
    this.silent = undefined;
  }

  take(limitOf: (pool: ClaimPool) => number): { batch: SlotsBatch; asked: Claim<Holder>[] } {
    const batch: SlotsBatch = { remove: [], add: this.kept, pools: [], silent: this.silent ?? [] };
    const asked: Claim<Holder>[] = [];
    this.kept = [];
    this.silent = undefined;
    let room = LARGEST_BATCH;
    for (const [key, changes] of this.changes) {
      const { name, pool, report } = changes;
      const collects = changes.collects.splice(0).map(({ id }) => id);
      const releases = changes.releases.splice(0, room);
      const asks = changes.asks.splice(0, room - releases.length);
      for (const { id, place } of releases) {
        // A waiter that leaves may have been given a slot meanwhile.
        batch.remove.push(heldMember(name, this.instance, id));
        if (place) batch.remove.push(...waitingMembers(name, place, this.instance, id));
      }
      const idsAndPlaces: string[] = [];
      for (const claim of asks) {
        if (claim.state !== 'unsent') continue;
        claim.state = 'sent';
        asked.push(claim);
        idsAndPlaces.push(claim.id, claim.place);
      }
      batch.pools.push({ pool: name, limit: limitOf(pool), report, collects, asks: idsAndPlaces });
      // A key with more to send goes to the back, so that its flood delays no other.
      this.changes.delete(key);
      if (changes.asks.length + changes.releases.length > 0) this.changes.set(key, changes);
      if ((room -= releases.length + asks.length + 1) <= 0) break;
    }
    return { batch, asked };
  }

  private changesOf(claim: InPool): PoolChanges<Holder> {
    const { pool } = claim;
    let changes = this.changes.get(pool.key);
    if (!changes) {
      changes = { pool, name: nameOf(claim), asks: [], releases: [], collects: [], report: false };
      this.changes.set(pool.key, changes);
    }
    changes.pool = pool;
    claim.poolName = changes.name;
    return changes;
  }
}

/** A key may be a secret, such as an API key. */
function nameOf({ pool, poolName }: InPool): string {
  return poolName ?? (pool.key ? digest(pool.key) : '-');
}
