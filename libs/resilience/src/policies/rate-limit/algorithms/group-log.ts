/** One flat array: two numbers, then each group's expiry and count, oldest first. */
export type GroupLog = number[];

/** The sum of the counts. */
export const TOTAL = 0;
/** The index of the oldest group that has not come back. */
export const FIRST = 1;
export const HEADER = 2;

/** Longer logs belong to the few busy keys, and would be slow to rewrite. */
const MOST_PACKED_GROUPS = 12;

export const at = (log: GroupLog, index: number): number => log[index] ?? 0;

/**
 * A short log as text, a fifth of the array's size: for each group, the time since the one before
 * it and its count, seven bits a character.
 */
export function pack(log: GroupLog): GroupLog | string {
  const first = at(log, FIRST);
  if (log.length - first > 2 * MOST_PACKED_GROUPS) return log;
  const codes: number[] = [];
  for (let index = first; index < log.length; index += 2) {
    write(codes, index > first ? at(log, index) - at(log, index - 2) : 0);
    write(codes, at(log, index + 1));
  }
  return String.fromCharCode(...codes);
}

export function unpack(stored: GroupLog | string, oldestExpiry: number): GroupLog {
  if (typeof stored !== 'string') return stored;
  const log = [0, HEADER];
  let [expiry, total, value, scale] = [oldestExpiry, 0, 0, 1];
  for (let index = 0; index < stored.length; index++) {
    const code = stored.charCodeAt(index);
    value += (code & 127) * scale;
    scale *= 128;
    if (code > 127) continue;
    if (log.length % 2 === 0) value = expiry += value;
    else total += value;
    log.push(value);
    value = 0;
    scale = 1;
  }
  log[TOTAL] = total;
  return log;
}

function write(codes: number[], value: number): void {
  for (; value > 127; value = Math.floor(value / 128)) codes.push((value & 127) | 128);
  codes.push(value | 0);
}
