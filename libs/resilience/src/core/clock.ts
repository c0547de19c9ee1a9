import { AsyncResource } from 'node:async_hooks';
import { performance } from 'node:perf_hooks';
import { clearTimeout, setTimeout } from 'node:timers';
import { LinkedList, type Linked } from './linked-list.js';

export interface Timer {
  cancel(): void;
}

/** The time source of every policy. */
export interface Clock {
  /** Milliseconds from an arbitrary start. Has fractions and never goes back. */
  now(): number;
  /** Milliseconds since 1970, for calendars. */
  date(): number;
  /**
   * Calls back once, outside any request's async context. The timer holds the process open only
   * with `awaited`, which is for a pause in the middle of an admitted call.
   */
  setTimer(callback: () => void, delayMs: number, awaited?: boolean): Timer;
}

interface TimeSource {
  readonly performance: { now(): number };
  readonly setTimeout: typeof setTimeout;
  readonly clearTimeout: typeof clearTimeout;
}

/** Node fires a longer timeout at once. */
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;

interface PendingTimer extends Timer, Linked<PendingTimer> {
  readonly dueAt: number;
  readonly callback: () => void;
  readonly awaited: boolean;
  set?: { readonly timeout: NodeJS.Timeout; readonly source: TimeSource } | undefined;
}

/** Real time, which passes in Redis and in other processes whatever a test pretends. */
export class SystemClock implements Clock {
  protected source: TimeSource = { performance, setTimeout, clearTimeout };
  protected readonly pending = new LinkedList<PendingTimer>();
  private readonly bootContext = new AsyncResource('BreakwaterTimer');

  now(): number {
    return performance.now();
  }

  date(): number {
    return Date.now();
  }

  setTimer(callback: () => void, delayMs: number, awaited = false): Timer {
    const dueAt = this.now() + delayMs;
    const cancel = (): void => {
      this.disarm(timer);
    };
    const timer = { dueAt, callback, awaited, cancel, previous: undefined, next: undefined };
    this.arm(timer, delayMs);
    return timer;
  }

  protected arm(timer: PendingTimer, delayMs: number): void {
    const { source } = this;
    const waitMs = Math.min(Math.max(0, Math.ceil(delayMs)), LONGEST_TIMEOUT_MS);
    const timeout = this.bootContext.runInAsyncScope(
      source.setTimeout,
      null,
      this.fire,
      waitMs,
      timer,
    );
    timer.set = { source, timeout: timer.awaited ? timeout : timeout.unref() };
    this.pending.push(timer);
  }

  protected disarm(timer: PendingTimer): void {
    if (!timer.set) return;
    // Node keeps the emptied list of a cleared timer until it was due, unless it is referenced.
    timer.set.source.clearTimeout(timer.set.timeout.ref());
    timer.set = undefined;
    this.pending.remove(timer);
  }

  private readonly fire = (timer: PendingTimer): void => {
    const leftMs = timer.dueAt - this.now();
    this.disarm(timer);
    // Node's timers can fire up to a millisecond before `now()` agrees.
    if (leftMs > 0) this.arm(timer, leftMs);
    else timer.callback();
  };
}

/** The time of the global timers, so it follows a test's fake ones, whenever they are installed. */
export class AppClock extends SystemClock {
  private offsetMs = 0;

  override now(): number {
    // The global `performance` is a slow getter, and fake timers replace both.
    if (globalThis.setTimeout !== this.source.setTimeout || this.isFake) this.followGlobals();
    return this.source.performance.now() + this.offsetMs;
  }

  private get isFake(): boolean {
    return this.source.performance !== performance;
  }

  /** Timers that were set on the other source would not move. */
  private followGlobals(): void {
    const { performance, setTimeout, clearTimeout } = globalThis;
    const before = this.source.performance;
    this.source = { performance, setTimeout, clearTimeout };
    if (performance === before) return;
    const now = before.now() + this.offsetMs;
    // Fake time starts at zero, and a test may have advanced it before anything here looked.
    this.offsetMs = Math.ceil(this.isFake ? now : now - performance.now());
    for (let left = this.pending.size; left > 0 && this.pending.first; left--) {
      const timer = this.pending.first;
      this.disarm(timer);
      this.arm(timer, timer.dueAt - this.now());
    }
  }
}
