import { Trial, type TrialResult } from './trial.js';

const FIRST_LIMIT = 8;
const HIGHEST_LIMIT = 1000;
const STEP = 1.2;
/** After this many moves the same way, the capacity is far off and the steps get longer. */
const MOVES_BEFORE_STRIDE = 3;
const STRIDE = 1.5;
const CUT_ON_TIMEOUTS = 0.7;
/** More calls at once pay off if throughput rises by at least this share of their own rise. */
const WORTHWHILE_GAIN = 0.4;
/** Below this share of the limit in use, a trial says nothing about the limit. */
const LEAST_USE = 0.75;

/**
 * Finds a dependency's capacity by trying one limit after another: up while throughput follows,
 * and down while it does not. Only neighbouring trials are compared, so no baseline can drift.
 */
export class AdaptiveLimit {
  limit = FIRST_LIMIT;
  private trial = new Trial(0, FIRST_LIMIT);
  private previous: (TrialResult & { limit: number }) | undefined;
  /** Moves in a row: positive upwards, negative downwards. */
  private streak = 0;

  /** `inFlight` is how many calls were running when this one started, itself included. */
  record(outcome: 'completed' | 'failed' | 'timedOut', runMs: number, inFlight: number): void {
    const { trial, limit } = this;
    trial.record(outcome, runMs, inFlight);
    if (trial.isTimingOut) {
      this.previous = undefined;
      this.streak = 0;
      this.tryLimit(Math.floor(limit * CUT_ON_TIMEOUTS));
    } else if (trial.isDone) {
      this.tryLimit(this.limitAfter(trial.result()));
    }
  }

  private limitAfter(result: TrialResult): number {
    const { limit, previous } = this;
    if (result.inFlight < LEAST_USE * limit) {
      this.previous = undefined;
      this.streak = 0;
      return limit;
    }
    this.previous = { ...result, limit };
    const up =
      previous && previous.limit !== limit
        ? Math.log(result.throughput / previous.throughput) / Math.log(limit / previous.limit) >
          WORTHWHILE_GAIN
        : limit < HIGHEST_LIMIT;
    this.streak = up ? Math.max(this.streak, 0) + 1 : Math.min(this.streak, 0) - 1;
    const step = Math.abs(this.streak) > MOVES_BEFORE_STRIDE ? STRIDE : STEP;
    return up
      ? Math.max(limit + 1, Math.round(limit * step))
      : Math.min(limit - 1, Math.round(limit / step));
  }

  private tryLimit(limit: number): void {
    const underOldLimit = this.limit;
    this.limit = Math.min(Math.max(limit, 1), HIGHEST_LIMIT);
    this.trial = new Trial(Math.max(underOldLimit, this.limit), this.limit);
  }
}
