import type { Cancellation } from './cancellation.js';
import type { Clock } from './clock.js';
import { deferred } from './promises.js';

/** Waits in the middle of admitted calls, which a cancellation or the app's closing cuts short. */
export class Pauses {
  /** When each is due. */
  private readonly wakers = new Map<(isWhole: boolean) => void, number>();
  private closesAt = Infinity;

  constructor(private readonly clock: Clock) {}

  /** Whether a wait of this length would end before the app closes. */
  fits(ms: number): boolean {
    return this.closesAt === Infinity || this.clock.now() + ms < this.closesAt;
  }

  /** Gives false if it was cut short. */
  async wait(ms: number, cancellation?: Cancellation): Promise<boolean> {
    if (!this.fits(ms)) return false;
    const { promise, resolve } = deferred<boolean>();
    const timer = this.clock.setTimer(resolve.bind(undefined, true), ms, true);
    this.wakers.set(resolve, this.clock.now() + ms);
    const isWhole = await (cancellation?.race(promise) ?? promise);
    this.wakers.delete(resolve);
    timer.cancel();
    return isWhole === true;
  }

  close(inMs = 0): void {
    this.closesAt = this.clock.now() + inMs;
    for (const [wake, dueAt] of this.wakers) if (dueAt >= this.closesAt) wake(false);
  }
}
