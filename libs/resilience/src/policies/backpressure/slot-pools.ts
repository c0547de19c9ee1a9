import type { QueueSettings } from './backpressure.settings.js';
import { SlotPool, type QueueEntry } from './queue-entry.js';
import type { Placement } from './queue.js';
import { isKeptFrom } from './waiting/kept-room.js';
import { WaitingRoom } from './waiting/waiting-room.js';

/** How many calls may wait for one key when nobody could be told of a refusal. */
const MOST_UNATTENDED = 10_000;
/** How many may wait for all keys together, unless one key's depth is more. */
const MOST_WAITERS = 100_000;

/** A queue's pools, one for each key in use, and the bounds on who waits in them. */
export class SlotPools {
  /** Entries that wait, for whatever. */
  waiting = 0;
  /** The limit of a pool whose calls bring none. */
  limit = 0;
  /** The pools that have had waiters. */
  readonly crowded = new Set<SlotPool>();
  private readonly byKey = new Map<string, SlotPool>();
  readonly unkeyed = new SlotPool('', 0);

  constructor(
    public settings: QueueSettings,
    private readonly maxKeys: number,
  ) {}

  get keys(): number {
    return this.byKey.size;
  }

  get maxDepth(): number {
    return this.settings.maxDepth + this.settings.maxDeferred;
  }

  get isFull(): boolean {
    return this.waiting >= Math.max(MOST_WAITERS, this.maxDepth);
  }

  setLimit(limit: number): void {
    this.limit = this.unkeyed.limit = limit;
    for (const pool of this.byKey.values()) pool.limit = limit;
  }

  /** `undefined` for a new key past `maxKeys`. Each entry must `leave` the pool that it enters. */
  enter({ key = '', concurrency }: Placement): SlotPool | undefined {
    let pool = key ? this.byKey.get(key) : this.unkeyed;
    if (!pool) {
      if (this.byKey.size >= this.maxKeys) return undefined;
      this.byKey.set(key, (pool = new SlotPool(key, this.limit)));
    }
    // A look-up that began before an override must not undo it.
    if (concurrency !== undefined && this.settings.concurrencyOf) pool.limit = concurrency;
    pool.entries++;
    return pool;
  }

  leave(pool: SlotPool): void {
    if (--pool.entries > 0 || pool === this.unkeyed) return;
    this.byKey.delete(pool.key);
    this.crowded.delete(pool);
  }

  roomOf(pool: SlotPool): WaitingRoom<QueueEntry> {
    if (pool.room) return pool.room;
    this.crowded.add(pool);
    return (pool.room = new WaitingRoom(this.settings.fairBy !== undefined));
  }

  /** Whether the entry can wait, or else the waiter that must give way for it to. */
  placeFor(entry: QueueEntry): boolean | QueueEntry {
    const { pool, placement, unattended } = entry;
    if (entry.hasBegun) return true;
    if (entry.job && this.isKeptFromTenant(entry)) return false;
    if (pool.depth < this.maxDepth) return !this.isFull;
    const dropOldest = this.settings.overflow === 'drop-oldest';
    const found = pool.room?.victimFor(placement, dropOldest);
    const victim = found?.hasBegun ? undefined : found;
    if (victim && dropOldest) return victim;
    if (unattended) return pool.depth < MOST_UNATTENDED && !this.isFull;
    if (!victim) return false;
    // Only a caller that can be told gives way.
    if (!victim.unattended) return victim.job ? false : victim;
    // One that came in past the depth stays, and the newcomer gets the place all the same.
    return pool.depth - pool.unattended < this.maxDepth && !this.isFull;
  }

  /** With `'drop-oldest'`, only the jobs that wait for their time cannot give way. */
  private isKeptFromTenant({ pool, placement, unattended }: QueueEntry): boolean {
    if (!this.settings.fairBy) return false;
    const capacity = unattended ? Math.max(MOST_UNATTENDED, this.maxDepth) : this.maxDepth;
    const delayed = pool.delayedOf.get(placement.tenant) ?? 0;
    if (this.settings.overflow === 'drop-oldest') {
      return isKeptFrom(delayed, capacity - pool.delayed, capacity);
    }
    const own = delayed + (pool.room?.sizeOf(placement.tenant) ?? 0);
    return isKeptFrom(own, capacity - pool.depth, capacity);
  }

  /** How many wait in all pools, and since when the oldest that is ready has. */
  backlog(now: number): { depth: number; deferred: number; delayed: number; oldest: number } {
    const { maxDepth, maxDeferred } = this.settings;
    let [waiting, deferred, delayed, oldest] = [0, 0, 0, now];
    for (const pool of this.crowded) {
      waiting += pool.depth;
      delayed += pool.delayed;
      // Deferred calls stand in the same line, behind the first `maxDepth`.
      deferred += Math.min(Math.max(0, pool.depth - maxDepth), maxDeferred);
      for (const first of pool.room?.oldestOfEachLine() ?? [])
        oldest = Math.min(oldest, first.arrivedAt);
    }
    return { depth: waiting - deferred, deferred, delayed, oldest };
  }

  *waiters(): Iterable<QueueEntry> {
    for (const { room } of this.crowded) yield* room?.waiters() ?? [];
  }
}
