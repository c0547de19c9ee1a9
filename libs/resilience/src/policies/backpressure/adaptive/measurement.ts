import { SEARCH_STEP } from './limit-step.js';

const FEWEST_SAMPLES = 12;
const MOST_SAMPLES = 400;
/** A long step is easy to judge, and old slow runs must not keep a recovery waiting. */
const MOST_SAMPLES_IN_A_SEARCH = 40;
/** The standard error wanted of the throughput, as a share of the step that it must judge. */
const PRECISION = 0.2;
/** Throughput under this share of the measurement before means that the dependency itself has changed. */
const COLLAPSE = 0.4;
/** So many late runs in a row are no accident, even where some always are. */
const LATE_IN_A_ROW = 8;
const CANCELLED_IN_A_ROW = 50;

/**
 * A run is `late` if it timed out or outlasted its caller's patience. It is `cancelled` if it was
 * cut short by a caller who had spent that patience in the queue, which says nothing of the work.
 */
export type Ending = 'completed' | 'failed' | 'late' | 'cancelled';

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
  private lateInARow = 0;
  private cancelledInARow = 0;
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

  record(ending: Ending, runMs: number, inFlight: number): void {
    this.cancelledInARow = ending === 'cancelled' ? this.cancelledInARow + 1 : 0;
    if (ending === 'cancelled' || this.toSkip-- > 0) return;
    this.runs++;
    if (ending === 'completed') this.successes++;
    this.lateInARow = ending === 'late' ? this.lateInARow + 1 : 0;
    this.sumMs += runMs;
    this.sumOfSquares += runMs * runMs;
    this.sumInFlight += inFlight;
  }

  get isAllLate(): boolean {
    return this.lateInARow >= LATE_IN_A_ROW;
  }

  /** Every caller waits so long that no run ends, and only a higher limit could show anything. */
  get isStarved(): boolean {
    return this.cancelledInARow >= CANCELLED_IN_A_ROW;
  }

  hasCollapsedSince(before: Measured): boolean {
    if (this.runs < Math.max(2 * FEWEST_SAMPLES, this.limit)) return false;
    const { throughput, inFlight } = this.result();
    return throughput < COLLAPSE * before.throughput * Math.min(1, inFlight / before.inFlight);
  }

  get isDone(): boolean {
    const { runs, successes, sumMs } = this;
    const fewest = this.patience * Math.max(FEWEST_SAMPLES, 2 * this.limit);
    if (successes < fewest || sumMs === 0) return false;
    // The relative variance of the mean run time, plus that of the share of successes.
    const variance = this.sumOfSquares / sumMs ** 2 - 1 / runs + (1 / successes - 1 / runs);
    const most = this.step < SEARCH_STEP ? MOST_SAMPLES : MOST_SAMPLES_IN_A_SEARCH;
    return successes >= most || variance <= (PRECISION * Math.log(this.step)) ** 2;
  }

  /** By Little's law, which unlike a count over time is not thrown by calls that end in batches. */
  result(): Measured {
    const inFlight = this.sumInFlight / this.runs;
    return { throughput: (inFlight * this.successes) / this.sumMs, inFlight };
  }
}
