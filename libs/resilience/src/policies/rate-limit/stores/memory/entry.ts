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
