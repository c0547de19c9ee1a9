const FEWEST_SAMPLES = 12;
const MOST_SAMPLES = 400;
/** The standard error wanted of the mean run time, as a share of it: well below one step. */
const PRECISION = 0.03;
const FEWEST_TIMEOUTS = 3;
const TOLERATED_TIMEOUT_SHARE = 0.1;

export interface TrialResult {
  /** Successes a millisecond. */
  readonly throughput: number;
  /** The mean number of calls running. */
  readonly inFlight: number;
}

/** What the calls under one concurrency limit achieved. The more they vary, the longer it lasts. */
export class Trial {
  private runs = 0;
  private successes = 0;
  private timeouts = 0;
  private sumMs = 0;
  private sumOfSquares = 0;
  private sumInFlight = 0;

  /** The first `toSkip` runs to end still show the limit before. */
  constructor(
    private toSkip: number,
    private readonly limit: number,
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

  get isDone(): boolean {
    const { runs, successes, sumMs } = this;
    if (successes < Math.max(FEWEST_SAMPLES, 2 * this.limit) || sumMs === 0) return false;
    const relativeVariance = (runs * this.sumOfSquares) / (sumMs * sumMs) - successes / runs;
    return successes >= MOST_SAMPLES || relativeVariance / runs <= PRECISION ** 2;
  }

  /** By Little's law, which unlike a count over time is not thrown by calls that end in batches. */
  result(): TrialResult {
    const inFlight = this.sumInFlight / this.runs;
    return { throughput: (inFlight * this.successes) / this.sumMs, inFlight };
  }
}
