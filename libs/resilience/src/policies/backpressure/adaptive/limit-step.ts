export const STEP = 1.2;
export const SEARCH_STEP = 2;
/** After this many clear results the same way, the capacity is far off and the steps get longer. */
const RESULTS_BEFORE_STRIDE = 3;
const STRIDE = 1.5;
export const HIGHEST_LIMIT = 1000;

// Gain is the relative change in throughput over that in the limit: 1 below capacity, 0 above it.
const WORTHWHILE_GAIN = 0.4;
const CLEAR_MARGIN = 0.3;

export interface Move {
  readonly from: number;
  readonly to: number;
  /** What was measured at `from`. */
  readonly throughput: number;
  /** How many clear results in a row led this way. */
  readonly streak: number;
}

/** With no move to judge, it tries a higher limit, unless that has proved too high. */
export function firstMove(
  limit: number,
  throughput: number,
  tooHigh: number,
  searching: boolean,
): Move {
  const step = searching ? SEARCH_STEP : STEP;
  const higher = stepFrom(limit, true, step);
  const to = higher < tooHigh ? higher : stepFrom(limit, false, step);
  return { from: limit, to, throughput, streak: 0 };
}

/** The limit to try next, given the throughput at this one and the move that led here. */
export function nextMove(limit: number, throughput: number, last: Move, searching: boolean): Move {
  const move = (to: number, streak = 0): Move => ({ from: limit, to, throughput, streak });
  const gain = Math.log(throughput / last.throughput) / Math.log(limit / last.from);
  const up = gain > WORTHWHILE_GAIN;
  if (up !== limit > last.from) return move(last.from);
  const streak = Math.abs(gain - WORTHWHILE_GAIN) > CLEAR_MARGIN ? last.streak + 1 : 0;
  const step = streak > RESULTS_BEFORE_STRIDE ? STRIDE : STEP;
  return move(stepFrom(limit, up, searching ? SEARCH_STEP : step), streak);
}

/** The move after a collapse in throughput. The next measurement judges it, like any other. */
export function retreat(limit: number, throughput: number): Move {
  return { from: limit, to: Math.ceil(limit / SEARCH_STEP), throughput, streak: 0 };
}

/** Always another limit, so that there is something to compare: at either end it turns back. */
function stepFrom(limit: number, up: boolean, step: number): number {
  if (limit >= HIGHEST_LIMIT) return Math.round(limit / STEP);
  if (!up && limit > 1) return Math.min(limit - 1, Math.round(limit / step));
  return Math.min(Math.max(limit + 1, Math.round(limit * step)), HIGHEST_LIMIT);
}
