import { RollingCounts } from '../../core/rolling-counts.js';
import type { CircuitSettings } from './circuit-breaker.settings.js';

export type TripReason = 'consecutive-failures' | 'failure-rate' | 'slow-calls';

const CALLS = 0;
const FAILURES = 1;
const SLOW = 2;

/** Decides when a closed circuit has seen enough. */
export class TripRule {
  private readonly counts: RollingCounts;
  private failuresInARow = 0;

  constructor(private readonly settings: CircuitSettings) {
    this.counts = new RollingCounts(settings.window, settings.slowCall ? 3 : 2);
  }

  get failures(): number {
    return Math.max(this.failuresInARow, this.counts.total(FAILURES));
  }

  /** Counts a finished call, and says why the circuit must open if it must. */
  record(failed: boolean, slow: boolean, now: number): TripReason | undefined {
    const { counts, settings } = this;
    counts.advance(now);
    counts.add(CALLS);
    if (failed) counts.add(FAILURES);
    if (slow) counts.add(SLOW);
    this.failuresInARow = failed ? this.failuresInARow + 1 : 0;

    if (this.failuresInARow === settings.consecutiveFailures) return 'consecutive-failures';
    if (counts.total(CALLS) < settings.volumeThreshold) return undefined;
    if (this.reaches(FAILURES, settings.errorThresholdPercentage)) return 'failure-rate';
    const { slowCall } = settings;
    return slowCall && this.reaches(SLOW, slowCall.thresholdPercentage) ? 'slow-calls' : undefined;
  }

  private reaches(counter: number, percentage: number): boolean {
    return this.counts.total(counter) * 100 >= percentage * this.counts.total(CALLS);
  }
}
