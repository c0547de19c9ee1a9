/** How many checks must each find a record backlog. A burst sets one record, and overload many. */
const RECORDS_TO_STAND = 8;
const SHORTEST_CHECK_INTERVAL_MS = 100;
/** The backlog no longer stands after this many intervals with no new record. */
const CALM_INTERVALS = 3;
const STANDS_AFTER_OVERDUE_MS = 1000;
/** So many callers giving up on one line are no whim of theirs. */
const GIVE_UPS_TO_STAND = 8;

/**
 * Tells a standing backlog from a burst. Long waits cannot, because a large burst has them too, as
 * does a fixed number of callers who each await their answer. Only overload keeps on growing.
 */
export class BacklogWatch {
  /** How long the last caller who gave up on this line had waited. */
  patienceMs = Infinity;
  /** Calls that came but did not start since the line was last empty, refused ones included. */
  private unserved = 0;
  private record = 0;
  private records = 0;
  private giveUps = 0;
  private nextCheckAt = 0;
  private standingUntil = -Infinity;

  arrived(): void {
    this.unserved++;
  }

  served(): void {
    this.unserved--;
  }

  /** A waiter has run out of time, which a burst that fits never does. */
  overdue(now: number): void {
    this.standingUntil = Math.max(this.standingUntil, now + STANDS_AFTER_OVERDUE_MS);
  }

  /** A line that callers keep leaving does not grow, though it is too long for them. */
  gaveUp(waitedMs: number, now: number): void {
    this.patienceMs = waitedMs;
    if (++this.giveUps >= GIVE_UPS_TO_STAND) this.overdue(now);
  }

  emptied(): void {
    this.unserved = this.record = this.records = this.giveUps = 0;
    this.patienceMs = Infinity;
  }

  /** Asked each time a slot comes free, so a stalled queue does not count as a growing one. */
  isStanding(now: number, meanRunMs: number): boolean {
    if (now >= this.nextCheckAt) {
      const intervalMs = Math.max(SHORTEST_CHECK_INTERVAL_MS, meanRunMs);
      this.nextCheckAt = now + intervalMs;
      if (this.unserved > this.record) {
        this.record = this.unserved;
        if (++this.records >= RECORDS_TO_STAND) {
          this.standingUntil = now + CALM_INTERVALS * intervalMs;
        }
      }
    }
    return now < this.standingUntil;
  }
}
