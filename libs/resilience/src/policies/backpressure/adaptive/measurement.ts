const FEWEST_SAMPLES = 12;
const MOST_SAMPLES = 400;
/** The standard error wanted of the throughput, as a share of the step that it must judge. */
const PRECISION = 0.2;
/** Throughput under this share of the measurement before means that the dependency itself has changed. */
const COLLAPSE = 0.4;
const FEWEST_TIMEOUTS = 3;
const TOLERATED_TIMEOUT_SHARE = 0.1;

export interface Measured {
  /** Successes a millisecond. */
  readonly throughput: number;
  /** The mean number of calls running. */
  readonly inFlight: number;
}

/** What the calls under one concurrency limit achieved. The more they vary, the longer it lasts. */
export class Measurement {
  private runs = 0;
  private successes = 0;
  private timeouts = 0;
  private sumMs = 0;
  private sumOfSquares = 0;
  private sumInFlight = 0;

  constructor(
    private readonly limit: number,
    /** The first runs to end still show the limit before. */
    private toSkip: number,
    /** The ratio between this limit and the one it is compared with. */
    private readonly step: number,
    /** Multiplies the fewest samples. */
    private readonly patience = 1,
  ) {}

  record(outcome: 'completed' | 'failed' | 'timedOut', runMs: number, inFlight: number): void {
    if (this.toSkip-- > 0) return;
    this.runs++;
    if (outcome === 'completed') this.successes++;
    if (outcome === 'timedOut') this.timeouts++;
    this.sumMs += runMs;
    this.sumOfSquares += runMs * runMs;
    this.sumInFlight += inFlight;
  }

  get isTimingOut(): boolean {
    return this.timeouts >= Math.max(FEWEST_TIMEOUTS, TOLERATED_TIMEOUT_SHARE * this.runs);
  }

  hasCollapsedSince(before: { from: number; throughput: number }): boolean {
    if (this.runs < Math.max(2 * FEWEST_SAMPLES, this.limit)) return false;
    const { throughput, inFlight } = this.result();
    return throughput < COLLAPSE * before.throughput * Math.min(1, inFlight / before.from);
  }

  get isDone(): boolean {
    const { runs, successes, sumMs } = this;
    const fewest = this.patience * Math.max(FEWEST_SAMPLES, 2 * this.limit);
    if (successes < fewest || sumMs === 0) return false;
    // The relative variance of the mean run time, plus that of the share of successes.
    const variance = this.sumOfSquares / sumMs ** 2 - 1 / runs + (1 / successes - 1 / runs);
    return successes >= MOST_SAMPLES || variance <= (PRECISION * Math.log(this.step)) ** 2;
  }

  /** By Little's law, which unlike a count over time is not thrown by calls that end in batches. */
  result(): Measured {
    const inFlight = this.sumInFlight / this.runs;
    return { throughput: (inFlight * this.successes) / this.sumMs, inFlight };
  }
}
