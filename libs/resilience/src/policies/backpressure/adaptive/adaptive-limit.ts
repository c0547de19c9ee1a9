import { SEARCH_STEP, STEP, firstMove, nextMove, retreat, type Move } from './limit-step.js';
import { Measurement, type Ending, type Measured } from './measurement.js';

const FIRST_LIMIT = 8;
/** Below this share of the limit in use, a measurement says nothing about the limit. */
const LEAST_USE = 0.75;
/** A limit that is returned to has proved better than its neighbour, so it stays longer. */
const PATIENCE_ON_RETURN = 3;

/**
 * Finds a dependency's capacity by trying one limit after another: up while throughput follows,
 * and down while it does not. Only neighbouring measurements are compared, so no baseline can drift.
 * Throughput counts the answers that came in time, so lateness lowers the limit only if that helps.
 */
export class AdaptiveLimit {
  limit = FIRST_LIMIT;
  private measurement = new Measurement(FIRST_LIMIT, 0, SEARCH_STEP);
  private previous: Measured | undefined;
  private lastMove: Move | undefined;
  /** At first and after a collapse the capacity may be far off, until it has been passed. */
  private searching = true;
  /** Where calls last began to be late. A search ends short of it. */
  private tooHigh = Infinity;

  /** `inFlight` is how many calls were running when this one started, itself included. */
  record(ending: Ending, runMs: number, inFlight: number): void {
    const { measurement, previous } = this;
    measurement.record(ending, runMs, inFlight);
    if (measurement.isAllLate) this.backOff();
    else if (measurement.isStarved) this.make(firstMove(this.limit, 0, Infinity, true));
    else if (previous && measurement.hasCollapsedSince(previous))
      this.retreat(measurement.result());
    else if (measurement.isDone) this.conclude(measurement.result());
  }

  /** With nothing answered in time there is no throughput for the next limit to be compared with. */
  private backOff(): void {
    const { limit, lastMove } = this;
    const wentTooFar = lastMove !== undefined && lastMove.from < limit;
    this.searching = !wentTooFar;
    if (this.previous) this.tooHigh = limit;
    this.previous = undefined;
    this.restartAt(wentTooFar ? lastMove.from : Math.ceil(limit / SEARCH_STEP));
  }

  private retreat(measured: Measured): void {
    this.previous = measured;
    this.searching = true;
    this.tooHigh = Infinity;
    this.make(retreat(this.limit, measured.throughput));
  }

  private conclude(measured: Measured): void {
    const { limit } = this;
    this.previous = measured;
    if (measured.inFlight < LEAST_USE * limit) {
      this.restartAt(limit);
      return;
    }
    if (this.searching && SEARCH_STEP * limit >= this.tooHigh) {
      this.searching = false;
      this.lastMove = undefined;
    }
    const { lastMove } = this;
    const move = lastMove
      ? nextMove(limit, measured.throughput, lastMove, this.searching)
      : firstMove(limit, measured.throughput, this.tooHigh, this.searching);
    const returns = move.to === lastMove?.from;
    this.searching &&= !returns;
    this.make(move, returns ? PATIENCE_ON_RETURN : 1);
  }

  private make(move: Move, patience = 1): void {
    const { from, to } = move;
    if (from === to) {
      this.restartAt(to);
      return;
    }
    this.limit = to;
    this.lastMove = move;
    const step = Math.max(to / from, from / to, STEP);
    this.measurement = new Measurement(to, Math.max(from, to), step, patience);
  }

  private restartAt(limit: number): void {
    this.lastMove = undefined;
    this.measurement = new Measurement(limit, this.limit, this.searching ? SEARCH_STEP : STEP);
    this.limit = limit;
  }
}
