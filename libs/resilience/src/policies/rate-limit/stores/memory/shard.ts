import { Rank, RANK_STEP, Records } from './records.js';

const EVICTION_SAMPLE = 24;
/** How far the search goes on while every key seen is a refused or blocked client's. */
const LONGEST_EVICTION_SAMPLE = 1024;

/** Half full; a small shard is emptier still, since short searches cost it few bytes. */
const roomFor = (keys: number): number => 2 * keys + Math.min(8 + 4 * keys, 160);

/** An open-addressing hash table, small enough to be rebuilt or swept in about a millisecond. */
export class Shard<Extra> {
  records = new Records<Extra>(roomFor(0));
  size = 0;
  /** Nothing in it expires before this. */
  earliestExpiry = Infinity;

  /** The slot that holds this fingerprint, or else the empty one where it belongs. */
  locate(high: number, low: number): number {
    const { records } = this;
    let slot = this.home(high);
    for (let found = records.low(slot); found !== 0; found = records.low(slot)) {
      if (found === low && records.high(slot) === high) break;
      slot = this.after(slot);
    }
    return slot;
  }

  insert(high: number, low: number): number {
    if (roomFor(++this.size) > this.records.capacity * 1.5) this.rebuild();
    const slot = this.locate(high, low);
    this.records.label(slot, high, low);
    return slot;
  }

  /** Later records move up into the gap, so that a search never meets a false end. */
  remove(slot: number): void {
    const { records } = this;
    let gap = slot;
    for (let next = this.after(gap); records.low(next) !== 0; next = this.after(next)) {
      const home = this.home(records.high(next));
      const staysPut = gap < next ? gap < home && home <= next : gap < home || home <= next;
      if (staysPut) continue;
      records.copy(gap, records, next);
      gap = next;
    }
    records.clear(gap);
    this.size--;
  }

  /** Removes the least valuable of a random run of keys. */
  evict(now: number): void {
    const { records } = this;
    const most = Math.min(this.size, LONGEST_EVICTION_SAMPLE);
    let slot = Math.floor(Math.random() * records.capacity);
    let victim = slot;
    let least = Infinity;
    for (let seen = 0; seen < most; slot = this.after(slot)) {
      if (records.low(slot) === 0) continue;
      const worth = records.worth(slot, now);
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
    const { records, size } = this;
    let earliest = Infinity;
    for (let slot = 0; slot < records.capacity; slot++) {
      while (records.low(slot) !== 0 && records.keptUntil(slot) <= now) this.remove(slot);
      if (records.low(slot) !== 0) earliest = Math.min(earliest, records.keptUntil(slot));
    }
    this.earliestExpiry = earliest;
    if (records.capacity > roomFor(this.size) * 2.5) this.rebuild();
    return size - this.size;
  }

  private home(high: number): number {
    return ((high >>> 1) * 2 ** -31 * this.records.capacity) | 0;
  }

  private after(slot: number): number {
    return slot + 1 === this.records.capacity ? 0 : slot + 1;
  }

  private rebuild(): void {
    const old = this.records;
    this.records = new Records(roomFor(this.size));
    for (let slot = 0; slot < old.capacity; slot++) {
      const low = old.low(slot);
      if (low !== 0) this.records.copy(this.locate(old.high(slot), low), old, slot);
    }
  }
}
