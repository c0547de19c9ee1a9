import type { Clock } from '../core/clock.js';
import { Timetable } from '../core/timetable.js';

/** A job looks again this soon, in case a limit was raised or a circuit reset. */
const LONGEST_PUT_BACK_MS = 300_000;
/** A backlog that must go on waiting would otherwise be fetched and put back without a pause. */
const MOST_RETURNS_IN_A_SECOND = 200;
/** A shorter wait may be no more than pacing, or a circuit's time until its probe. */
const LONG_WAIT_MS = 30_000;

export const HELD_UP =
  "has all of its slots held by jobs that wait inside their methods. Put the rate limit or the circuit on the job's own method";

/** One queue's jobs that must wait, on this instance. */
export class JobWaits {
  /** How many calls of each job wait in its slot. */
  private readonly inPlace = new Map<object, number>();
  private readonly becomeLong: Timetable<object>;
  private readonly returnsBySecond = new Map<number, number>();

  constructor(
    private readonly clock: Clock,
    private readonly slots: () => number,
    report: (error: Error) => void,
  ) {
    this.becomeLong = new Timetable(clock, () => {
      if (this.isHeldUp) report(new Error(`The queue ${HELD_UP}`));
    });
  }

  get isHeldUp(): boolean {
    return this.inPlace.size - this.becomeLong.size >= this.slots();
  }

  /** One more of a job's calls waits in its slot, or one fewer. */
  count(job: object, change: number): void {
    const calls = (this.inPlace.get(job) ?? 0) + change;
    if (calls === change) this.becomeLong.set(job, this.clock.now() + LONG_WAIT_MS);
    this.inPlace.set(job, calls);
    if (calls > 0) return;
    this.inPlace.delete(job);
    this.becomeLong.delete(job);
  }

  /** How long to put back a job that must wait for `waitMs`. */
  putBackMs(waitMs: number): number {
    const { returnsBySecond } = this;
    const now = this.clock.now();
    for (const second of returnsBySecond.keys()) {
      if (second < Math.floor(now / 1000)) returnsBySecond.delete(second);
    }
    for (let delayMs = Math.ceil(Math.min(waitMs, LONGEST_PUT_BACK_MS)); ; delayMs += 1000) {
      const second = Math.floor((now + delayMs) / 1000);
      const returns = returnsBySecond.get(second) ?? 0;
      if (returns >= MOST_RETURNS_IN_A_SECOND) continue;
      returnsBySecond.set(second, returns + 1);
      return delayMs;
    }
  }
}
