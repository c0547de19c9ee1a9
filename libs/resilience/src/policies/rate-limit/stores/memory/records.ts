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

// A record is five 8-byte cells. The first holds the two halves of the key's fingerprint.
const CELLS = 5;
const EXPIRES_AT = 1;
const AMOUNT = 2;
const MARK = 3;
/** Orders eviction: `BLOCKED` plus the end of the block, or else rank and time of last use. */
const STANDING = 4;

const BLOCKED = 2 ** 52;
export const RANK_STEP = 2 ** 50;

/** Fixed-size records in one buffer, which the garbage collector never has to walk. */
export class Records<Extra> {
  private readonly cells: Float64Array;
  private readonly halves: Int32Array;
  private extras: (Extra | undefined)[] | undefined;

  constructor(readonly capacity: number) {
    this.cells = new Float64Array(capacity * CELLS);
    this.halves = new Int32Array(this.cells.buffer);
  }

  high(slot: number): number {
    return this.halves[slot * CELLS * 2] ?? 0;
  }

  /** 0 for an empty slot. */
  low(slot: number): number {
    return this.halves[slot * CELLS * 2 + 1] ?? 0;
  }

  label(slot: number, high: number, low: number): void {
    this.halves[slot * CELLS * 2] = high;
    this.halves[slot * CELLS * 2 + 1] = low;
  }

  keptUntil(slot: number): number {
    return Math.max(this.cell(slot, EXPIRES_AT), this.cell(slot, STANDING) - BLOCKED);
  }

  /** The record with the lowest is evicted first. */
  worth(slot: number, now: number): number {
    const standing = this.cell(slot, STANDING);
    if (standing - BLOCKED > now) return standing;
    if (this.cell(slot, EXPIRES_AT) <= now) return -1;
    return standing < BLOCKED ? standing : 0;
  }

  read(slot: number, entry: Entry<Extra>): void {
    entry.expiresAt = this.cell(slot, EXPIRES_AT);
    entry.amount = this.cell(slot, AMOUNT);
    entry.mark = this.cell(slot, MARK);
    entry.blockedUntil = Math.max(0, this.cell(slot, STANDING) - BLOCKED);
    entry.extra = this.extras?.[slot];
  }

  write(slot: number, entry: Entry<Extra>, now: number, recency: number): void {
    const { cells } = this;
    cells[slot * CELLS + EXPIRES_AT] = entry.expiresAt;
    cells[slot * CELLS + AMOUNT] = entry.amount;
    cells[slot * CELLS + MARK] = entry.mark;
    cells[slot * CELLS + STANDING] =
      entry.blockedUntil > now ? BLOCKED + entry.blockedUntil : entry.rank * RANK_STEP + recency;
    this.setExtra(slot, entry.extra);
  }

  copy(slot: number, source: Records<Extra>, from: number): void {
    this.label(slot, source.high(from), source.low(from));
    for (let cell = 1; cell < CELLS; cell++) {
      this.cells[slot * CELLS + cell] = source.cell(from, cell);
    }
    this.setExtra(slot, source.extras?.[from]);
  }

  clear(slot: number): void {
    this.label(slot, 0, 0);
    this.setExtra(slot, undefined);
  }

  private cell(slot: number, cell: number): number {
    return this.cells[slot * CELLS + cell] ?? 0;
  }

  private setExtra(slot: number, extra: Extra | undefined): void {
    if (extra !== undefined) this.extras ??= new Array<undefined>(this.capacity).fill(undefined);
    if (this.extras) this.extras[slot] = extra;
  }
}
