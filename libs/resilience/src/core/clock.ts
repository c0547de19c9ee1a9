import { AsyncResource } from 'node:async_hooks';
import { performance } from 'node:perf_hooks';

export interface Timer {
  cancel(): void;
}

/** The time source of every policy. */
export interface Clock {
  /** Milliseconds from an arbitrary start. Has fractions and never goes back. */
  now(): number;
  /**
   * Calls back once, outside any request's async context. The timer holds the process open only
   * with `awaited`, which is for a pause in the middle of an admitted call.
   */
  setTimer(callback: () => void, delayMs: number, awaited?: boolean): Timer;
}

/** Node fires a longer timeout at once. */
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;

export class SystemClock implements Clock {
  private readonly bootContext = new AsyncResource('BreakwaterTimer');

  now(): number {
    return performance.now();
  }

  setTimer(callback: () => void, delayMs: number, awaited = false): Timer {
    const dueAt = this.now() + delayMs;
    let timeout: NodeJS.Timeout;
    const arm = (waitMs: number): void => {
      timeout = setTimeout(fire, Math.min(Math.ceil(waitMs), LONGEST_TIMEOUT_MS));
      if (!awaited) timeout.unref();
    };
    // Node's timers can fire up to a millisecond before `now()` agrees.
    const fire = (): void => {
      const leftMs = dueAt - this.now();
      if (leftMs > 0) arm(leftMs);
      else callback();
    };
    this.bootContext.runInAsyncScope(arm, undefined, Math.max(0, delayMs));
    return {
      cancel: () => {
        clearTimeout(timeout);
      },
    };
  }
}
