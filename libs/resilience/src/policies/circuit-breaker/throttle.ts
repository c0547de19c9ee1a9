import { RollingCounts } from '../../core/rolling-counts.js';

const WINDOW_MS = 2000;
/** Calls that are sent for each one that is served. The surplus finds out when there is more room. */
const SURPLUS = 2;
/** Calls that are sent in a window however few are served. */
const FLOOR = 10;
/** So many successes in a row show that the refusals are over. */
const CALM_AFTER = 5;
const [OFFERED, SERVED] = [0, 1];

/** Keeps a caller from sending an overloaded dependency much more than it serves. */
export class Throttle {
  private readonly counts = new RollingCounts(WINDOW_MS, 2);
  private servedInARow = 0;

  get isOver(): boolean {
    return this.servedInARow >= CALM_AFTER;
  }

  record(isServed: boolean, now: number): void {
    this.counts.advance(now);
    if (isServed) this.counts.add(SERVED);
    this.servedInARow = isServed ? this.servedInARow + 1 : 0;
  }

  /** Counts a call that is offered, and says whether to hold it back. */
  holdsBack(now: number, random: number): boolean {
    const { counts } = this;
    counts.advance(now);
    counts.add(OFFERED);
    return random * counts.total(OFFERED) > SURPLUS * counts.total(SERVED) + FLOOR;
  }
}
