/** Of the keys that are not blocked, those of a lower rank are evicted first. */
export const Rank = { idle: 0, exhausted: 1, refused: 2 } as const;

/** A working copy of one key's record. It is kept until both of its times have passed. */
export class Entry<Extra> {
  expiresAt = 0;
  amount = 0;
  mark = 0;
  extra: Extra | undefined = undefined;
  blockedUntil = 0;
  rank: number = Rank.idle;
}

// A record is five 8-byte cells. The first holds the two halves of the key's fingerprint, and a
// low half of 0 marks an empty slot.
const CELLS = 5;
const EXPIRES_AT = 1;
const AMOUNT = 2;
const MARK = 3;
/** Orders eviction: `BLOCKED` plus the end of the block, or else rank and order of last use. */
const STANDING = 4;

const BLOCKED = 2 ** 52;
const RANK_STEP = 2 ** 50;

const EVICTION_SAMPLE = 24;
/** How far the search goes on while every key seen is a refused or blocked client's. */
const LONGEST_EVICTION_SAMPLE = 1024;

/** Half full; a small shard is emptier still, since short searches cost it few bytes. */
const roomFor = (keys: number): number => 2 * keys + Math.min(8 + 4 * keys, 160);

/**
 * An open-addressing hash table, small enough to be rebuilt or swept in about a millisecond. Its
 * records are in one buffer, which the garbage collector never has to walk.
 */
export class Shard<Extra> {
  size = 0;
  /** Nothing in it expires before this. */
  earliestExpiry = Infinity;
  capacity = roomFor(0);
  private cells = new Float64Array(this.capacity * CELLS);
  private halves = new Int32Array(this.cells.buffer);
  private extras: (Extra | undefined)[] | undefined = undefined;
  private writes = 0;

  /** The slot that holds this fingerprint, or -1. */
  find(high: number, low: number): number {
    for (let slot = this.home(high); ; slot = this.after(slot)) {
      const found = this.low(slot);
      if (found === low && this.high(slot) === high) return slot;
      if (found === 0) return -1;
    }
  }

  insert(high: number, low: number): number {
    if (roomFor(++this.size) > this.capacity * 1.5) this.rebuild();
    return this.claim(high, low);
  }

  read(slot: number, entry: Entry<Extra>): void {
    const { cells } = this;
    const at = slot * CELLS;
    entry.expiresAt = cells[at + EXPIRES_AT] ?? 0;
    entry.amount = cells[at + AMOUNT] ?? 0;
    entry.mark = cells[at + MARK] ?? 0;
    entry.blockedUntil = Math.max(0, (cells[at + STANDING] ?? 0) - BLOCKED);
    entry.extra = this.extras?.[slot];
  }

  write(slot: number, entry: Entry<Extra>, now: number): void {
    const { cells } = this;
    const { blockedUntil, extra } = entry;
    const at = slot * CELLS;
    cells[at + EXPIRES_AT] = entry.expiresAt;
    cells[at + AMOUNT] = entry.amount;
    cells[at + MARK] = entry.mark;
    cells[at + STANDING] =
      blockedUntil > now ? BLOCKED + blockedUntil : entry.rank * RANK_STEP + ++this.writes;
    if (extra !== this.extras?.[slot]) this.setExtra(slot, extra);
  }

  /** Later records move up into the gap, so that a search never meets a false end. */
  remove(slot: number): void {
    let gap = slot;
    for (let next = this.after(gap); this.low(next) !== 0; next = this.after(next)) {
      const home = this.home(this.high(next));
      const staysPut = gap < next ? gap < home && home <= next : gap < home || home <= next;
      if (staysPut) continue;
      this.copy(gap, this.halves, next, this.extras?.[next]);
      gap = next;
    }
    this.halves[gap * CELLS * 2 + 1] = 0;
    this.setExtra(gap, undefined);
    this.size--;
  }

  /** Removes the least valuable of a random run of keys. */
  evict(now: number): void {
    const most = Math.min(this.size, LONGEST_EVICTION_SAMPLE);
    let slot = Math.floor(Math.random() * this.capacity);
    let victim = slot;
    let least = Infinity;
    for (let seen = 0; seen < most; slot = this.after(slot)) {
      if (this.low(slot) === 0) continue;
      const worth = this.worth(slot, now);
      if (worth < least) {
        least = worth;
        victim = slot;
      }
      if (++seen >= EVICTION_SAMPLE && least < Rank.refused * RANK_STEP) break;
    }
    this.remove(victim);
  }

  /** Removes what has expired and gives spare room back. Returns how many keys went. */
  sweep(now: number): number {
    const { size } = this;
    let earliest = Infinity;
    for (let slot = 0; slot < this.capacity; slot++) {
      while (this.low(slot) !== 0 && this.keptUntil(slot) <= now) this.remove(slot);
      if (this.low(slot) !== 0) earliest = Math.min(earliest, this.keptUntil(slot));
    }
    this.earliestExpiry = earliest;
    if (this.capacity > roomFor(this.size) * 2.5) this.rebuild();
    return size - this.size;
  }

  private high(slot: number): number {
    return this.halves[slot * CELLS * 2] ?? 0;
  }

  private low(slot: number): number {
    return this.halves[slot * CELLS * 2 + 1] ?? 0;
  }

  private cell(slot: number, cell: number): number {
    return this.cells[slot * CELLS + cell] ?? 0;
  }

  private home(high: number): number {
    return ((high >>> 1) * 2 ** -31 * this.capacity) | 0;
  }

  private after(slot: number): number {
    return slot + 1 === this.capacity ? 0 : slot + 1;
  }

  private keptUntil(slot: number): number {
    return Math.max(this.cell(slot, EXPIRES_AT), this.cell(slot, STANDING) - BLOCKED);
  }

  /** The record with the lowest is evicted first. */
  private worth(slot: number, now: number): number {
    const standing = this.cell(slot, STANDING);
    if (standing - BLOCKED > now) return standing;
    if (this.cell(slot, EXPIRES_AT) <= now) return -1;
    return standing < BLOCKED ? standing : 0;
  }

  private claim(high: number, low: number): number {
    let slot = this.home(high);
    while (this.low(slot) !== 0) slot = this.after(slot);
    this.halves[slot * CELLS * 2] = high;
    this.halves[slot * CELLS * 2 + 1] = low;
    return slot;
  }

  private copy(slot: number, source: Int32Array, from: number, extra: Extra | undefined): void {
    for (let half = 0; half < CELLS * 2; half++) {
      this.halves[slot * CELLS * 2 + half] = source[from * CELLS * 2 + half] ?? 0;
    }
    this.setExtra(slot, extra);
  }

  private setExtra(slot: number, extra: Extra | undefined): void {
    if (extra !== undefined) this.extras ??= new Array<undefined>(this.capacity).fill(undefined);
    if (this.extras) this.extras[slot] = extra;
  }

  private rebuild(): void {
    const { capacity, halves, extras } = this;
    this.capacity = roomFor(this.size);
    this.cells = new Float64Array(this.capacity * CELLS);
    this.halves = new Int32Array(this.cells.buffer);
    this.extras = undefined;
    for (let from = 0; from < capacity; from++) {
      const high = halves[from * CELLS * 2] ?? 0;
      const low = halves[from * CELLS * 2 + 1] ?? 0;
      if (low !== 0) this.copy(this.claim(high, low), halves, from, extras?.[from]);
    }
  }
}
