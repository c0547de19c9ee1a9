/** Bounds of a pause, in milliseconds. */
export interface Backoff {
  readonly min: number;
  readonly max: number;
}

/** The pause after `failedRuns` runs: anywhere in the upper half of a ceiling that doubles. */
export function backoffMs({ min, max }: Backoff, failedRuns: number, random: number): number {
  const ceiling = Math.min(max, min * 2 ** failedRuns);
  const floor = Math.max(min, ceiling / 2);
  return floor + (ceiling - floor) * random;
}
