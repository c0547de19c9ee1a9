import { SlidingLog } from './sliding-log.js';

export const SLICES_PER_WINDOW = 60;

/** A sliding log of at most 61 groups, whatever the limit. A permit is less than a slice late. */
export class SlidingWindow extends SlidingLog {
  constructor(windowMs: number) {
    super(windowMs, Math.ceil(windowMs / SLICES_PER_WINDOW));
  }
}
