import type { Clock, Timer } from '../../../../core/clock.js';
import { Fingerprint } from './fingerprint.js';
import { Entry, Rank, Shard } from './shard.js';

const KEYS_PER_SHARD = 32_768;
const MOST_SHARDS = 4096;
const SWEEP_EVERY_MS = 500;
const SLOTS_PER_SWEEP = 30_000;
/** The pace at which a full table may sweep for room before it evicts. */
const SLOTS_PER_MS = 1000;

/**
 * At most `maxKeys` expiring records. It is split into shards so that no growth or sweep is long,
 * and has one timer, only while it holds keys. Use it as `open`, change the entry, `save`.
 */
export class KeyTable<Extra> {
  size = 0;
  /** The one that is open. */
  readonly entry = new Entry<Extra>();
  private readonly shards: (Shard<Extra> | undefined)[];
  private readonly fingerprint = new Fingerprint();
  private slot = -1;
  private timer: Timer | undefined;
  private sweepAt = Infinity;
  private nextToSweep = 0;
  private maySweepForRoomAt = 0;

  constructor(
    private readonly clock: Clock,
    readonly maxKeys: number,
  ) {
    const shards = 2 ** Math.max(0, Math.ceil(Math.log2(maxKeys / KEYS_PER_SHARD)));
    this.shards = new Array<undefined>(Math.min(shards, MOST_SHARDS)).fill(undefined);
  }

  /** The key's entry, blank if it is new or expired. It is valid until the next `open`. */
  open(key: string, now: number): Entry<Extra> {
    const { entry, fingerprint } = this;
    fingerprint.read(key);
    const { shard } = this;
    const slot = (this.slot = shard ? shard.find(fingerprint.high, fingerprint.low) : -1);
    if (slot >= 0) shard?.read(slot, entry);
    else entry.expiresAt = entry.blockedUntil = 0;
    if (entry.expiresAt <= now) {
      entry.expiresAt = entry.amount = entry.mark = 0;
      entry.extra = undefined;
    }
    entry.rank = Rank.idle;
    return entry;
  }

  /** Stores the open entry, or removes it if nothing in it lasts past `now`. */
  save(now: number): void {
    const { entry } = this;
    const keptUntil = Math.max(entry.expiresAt, entry.blockedUntil);
    if (keptUntil <= now) {
      this.remove(now);
      return;
    }
    if (this.slot < 0) this.insert(now);
    const shard = this.shard as Shard<Extra>;
    shard.write(this.slot, entry, now);
    if (keptUntil < shard.earliestExpiry) this.sweepBy(shard, keptUntil, now);
  }

  delete(key: string, now: number): void {
    if (this.size === 0) return;
    this.open(key, now);
    this.remove(now);
  }

  clear(): void {
    this.timer?.cancel();
    this.sweepAt = Infinity;
    this.shards.fill(undefined);
    this.size = 0;
  }

  /** The one where the open key belongs. */
  private get shard(): Shard<Extra> | undefined {
    return this.shards[this.fingerprint.low & (this.shards.length - 1)];
  }

  private insert(now: number): void {
    const { high, low } = this.fingerprint;
    const shard = (this.shards[low & (this.shards.length - 1)] ??= new Shard());
    if (this.size >= this.maxKeys) this.makeRoom(shard, now);
    this.size++;
    this.slot = shard.insert(high, low);
  }

  private remove(now: number): void {
    const { shard, slot } = this;
    if (!shard || slot < 0) return;
    shard.remove(slot);
    this.size--;
    // The sweep gives the room back.
    if (now < shard.earliestExpiry) this.sweepBy(shard, now, now);
  }

  private makeRoom(shard: Shard<Extra>, now: number): void {
    if (shard.earliestExpiry <= now && this.maySweepForRoomAt <= now) {
      this.maySweepForRoomAt = now + shard.capacity / SLOTS_PER_MS;
      this.size -= shard.sweep(now);
    }
    if (this.size < this.maxKeys) return;
    (shard.size > 0 ? shard : this.shards.find((other) => other?.size))?.evict(now);
    this.size--;
  }

  private sweepBy(shard: Shard<Extra>, expiry: number, now: number): void {
    shard.earliestExpiry = expiry;
    this.scheduleSweep(Math.max(expiry, now + SWEEP_EVERY_MS), now);
  }

  private scheduleSweep(at: number, now: number): void {
    if (at >= this.sweepAt) return;
    this.timer?.cancel();
    this.sweepAt = at;
    this.timer = this.clock.setTimer(this.sweep, at - now);
  }

  private readonly sweep = (): void => {
    const { shards } = this;
    const now = this.clock.now();
    this.sweepAt = Infinity;
    for (let budget = SLOTS_PER_SWEEP; this.nextToSweep < shards.length; this.nextToSweep++) {
      const shard = shards[this.nextToSweep];
      if (!shard || shard.earliestExpiry > now) continue;
      if (budget <= 0) {
        this.scheduleSweep(now + 1, now);
        return;
      }
      budget -= shard.capacity;
      this.size -= shard.sweep(now);
      if (shard.size === 0) shards[this.nextToSweep] = undefined;
    }
    this.nextToSweep = 0;
    const earliest = Math.min(...shards.map((shard) => shard?.earliestExpiry ?? Infinity));
    this.scheduleSweep(Math.max(earliest, now + SWEEP_EVERY_MS), now);
  };
}
