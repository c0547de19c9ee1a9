import { SEARCH_STEP, STEP, nextMove, retreat, type Move } from './limit-step.js';
import { Measurement, type Measured } from './measurement.js';

const FIRST_LIMIT = 8;
const CUT_ON_TIMEOUTS = 0.7;
/** Below this share of the limit in use, a measurement says nothing about the limit. */
const LEAST_USE = 0.75;
/** A limit that is returned to has proved better than its neighbour, so it stays longer. */
const PATIENCE_ON_RETURN = 3;

/**
 * Finds a dependency's capacity by trying one limit after another: up while throughput follows,
 * and down while it does not. Only neighbouring measurements are compared, so no baseline can drift.
 */
export class AdaptiveLimit {
  limit = FIRST_LIMIT;
  private measurement = new Measurement(FIRST_LIMIT, 0, SEARCH_STEP);
  private lastMove: Move | undefined;
  /** At first and after a collapse the capacity may be far off, until it has been passed. */
  private searching = true;

  /** `inFlight` is how many calls were running when this one started, itself included. */
  record(outcome: 'completed' | 'failed' | 'timedOut', runMs: number, inFlight: number): void {
    const { measurement } = this;
    measurement.record(outcome, runMs, inFlight);
    if (measurement.isTimingOut) {
      this.searching = false;
      this.restartAt(Math.max(1, Math.floor(this.limit * CUT_ON_TIMEOUTS)));
    } else if (this.lastMove && measurement.hasCollapsedSince(this.lastMove)) {
      this.searching = true;
      this.make(retreat(this.limit, measurement.result().throughput));
    } else if (measurement.isDone) {
      this.conclude(measurement.result());
    }
  }

  private conclude({ inFlight, throughput }: Measured): void {
    const { limit, lastMove } = this;
    if (inFlight < LEAST_USE * limit) {
      this.restartAt(limit);
      return;
    }
    const move = nextMove(limit, throughput, lastMove, this.searching);
    const returns = move.to === lastMove?.from;
    this.searching &&= !returns;
    this.make(move, returns ? PATIENCE_ON_RETURN : 1);
  }

  private make(move: Move, patience = 1): void {
    const { from, to } = move;
    this.limit = to;
    this.lastMove = from === to ? undefined : move;
    this.measurement = new Measurement(
      to,
      Math.max(from, to),
      Math.max(to / from, from / to, STEP),
      patience,
    );
  }

  private restartAt(limit: number): void {
    this.lastMove = undefined;
    this.measurement = new Measurement(limit, this.limit, this.searching ? SEARCH_STEP : STEP);
    this.limit = limit;
  }
}
