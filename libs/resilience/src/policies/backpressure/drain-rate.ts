import { Latencies } from '../../core/latencies.js';

const SAMPLES_AVERAGED = 32;
const LONGEST_RETRY_AFTER_MS = 300_000;

/** How fast a queue empties, from how long its recent calls held their slots. */
export class DrainRate {
  /** Zero until a call has ended. */
  meanRunMs = 0;
  private samples = 0;
  private readonly latest = new Latencies(9);

  /** What the next call is likely to take. Unlike the mean it follows a change at once, and no outlier. */
  get usualRunMs(): number {
    return this.latest.percentile(0.5);
  }

  record(runMs: number): void {
    this.latest.add(runMs);
    if (this.samples < SAMPLES_AVERAGED) this.samples++;
    this.meanRunMs += (runMs - this.meanRunMs) / this.samples;
  }
}

/** The time that the calls now waiting need to start: the `Retry-After` of a queue's refusal. */
export function drainTimeMs(waiting: number, concurrency: number, meanRunMs: number): number {
  return Math.min((Math.max(waiting, 1) * meanRunMs) / concurrency, LONGEST_RETRY_AFTER_MS);
}
