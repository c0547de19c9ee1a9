import { SlidingLog } from './sliding-log.js';

export const sliceOf = (windowMs: number): number => Math.ceil(windowMs / 60);

/** A sliding log of at most 61 groups, whatever the limit. A permit is less than a slice late. */
export function slidingWindow(windowMs: number): SlidingLog {
  return new SlidingLog(windowMs, sliceOf(windowMs));
}
