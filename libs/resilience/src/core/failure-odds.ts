/** How much of the record each further call leaves. */
const MEMORY = 0.98;
/** A run of failures that is less likely than this is no accident. */
const CHANCE = 1e-5;
const LONGEST_RUN = 100;
const LONGEST_SILENCE_MS = 2000;

/** Tells an outage from a bad route, pod or tenant, whose failures come among successes. */
export class FailureOdds {
  private calls = 0;
  private failures = 0;
  /** The failures since the last success, which may be the start of an outage. */
  private run = 0;
  private succeededAt: number | undefined;
  /** The usual time between two successes. */
  private gapMs = 0;

  /** Whether chance could not explain so many failures in a row. */
  isLongRun(inARow = this.run): boolean {
    const { calls, failures } = this;
    return failures === 0 || inARow >= LONGEST_RUN || (failures / calls) ** inARow < CHANCE;
  }

  /** One bad request that several callers each retry makes a long run too, but it takes no time. */
  isOutage(inARow: number, now: number): boolean {
    const { succeededAt = -Infinity, gapMs } = this;
    const longSilenceMs = Math.min(-Math.log(CHANCE) * gapMs, LONGEST_SILENCE_MS);
    return this.isLongRun(inARow) && now - succeededAt >= longSilenceMs;
  }

  failed(): void {
    this.run = Math.min(this.run + 1, LONGEST_RUN);
  }

  succeeded(now: number): void {
    const gapMs = Math.min(now - (this.succeededAt ?? now), LONGEST_SILENCE_MS);
    this.gapMs = MEMORY * this.gapMs + (1 - MEMORY) * gapMs;
    this.succeededAt = now;
    const kept = MEMORY ** (this.run + 1);
    this.calls = kept * this.calls + this.run + 1;
    this.failures = kept * this.failures + this.run;
    this.run = 0;
  }
}
