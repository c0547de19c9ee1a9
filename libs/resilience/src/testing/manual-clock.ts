import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Clock, Timer } from '../core/clock.js';
import { parseDuration, type Duration } from '../core/option-schemas.js';

/** The app may have work that asks for another turn for ever. */
const MOST_TURNS = 1000;

/** Lets promises settle, and the work that waits for the event loop's next turn, as each job does. */
async function settle(): Promise<void> {
  for (let turn = 0; turn < MOST_TURNS; turn++) {
    await nextTurn();
    if (!process.getActiveResourcesInfo().includes('Immediate')) return;
  }
}

interface PendingTimer {
  dueAt: number;
  callback: () => void;
}

/**
 * A clock that moves only when told to.
 *
 * @example
 * const clock = new ManualClock();
 * ResilienceTestingModule.forRoot({ clock });
 * await clock.advance('1m');
 */
export class ManualClock implements Clock {
  private time = 0;
  private readonly startedAt: number;
  private readonly timers = new Set<PendingTimer>();

  /** `date` is where calendar windows start. Default: the present. */
  constructor(date = new Date()) {
    this.startedAt = date.getTime();
  }

  now(): number {
    return this.time;
  }

  date(): number {
    return this.startedAt + this.time;
  }

  setTimer(callback: () => void, delayMs: number): Timer {
    const timer = { dueAt: this.time + Math.max(0, delayMs), callback };
    this.timers.add(timer);
    return { cancel: () => void this.timers.delete(timer) };
  }

  get pendingTimers(): number {
    return this.timers.size;
  }

  /** Moves time forward, firing timers in order and letting promises and jobs settle after each. */
  async advance(duration: Duration): Promise<void> {
    const until = this.time + parseDuration(duration, 'ManualClock.advance');
    do await settle();
    while (this.fireNext(until));
    this.time = Math.max(this.time, until);
  }

  /** As `advance`, but no promise settles between timers. */
  advanceSync(duration: Duration): void {
    const until = this.time + parseDuration(duration, 'ManualClock.advanceSync');
    while (this.fireNext(until));
    this.time = until;
  }

  private fireNext(until: number): boolean {
    let next: PendingTimer | undefined;
    for (const timer of this.timers) {
      if (timer.dueAt <= until && (!next || timer.dueAt < next.dueAt)) next = timer;
    }
    if (!next) return false;
    this.timers.delete(next);
    this.time = Math.max(this.time, next.dueAt);
    next.callback();
    return true;
  }
}
