import { unlessAborted } from './calls/signals.js';
import type { Clock } from './clock.js';
import { deferred } from './promises.js';

/** Waits in the middle of admitted calls, which a cancellation or the app's closing cuts short. */
export class Pauses {
  private readonly wakers = new Set<() => void>();
  private isClosed = false;

  constructor(private readonly clock: Clock) {}

  get closed(): boolean {
    return this.isClosed;
  }

  async wait(ms: number, signal: AbortSignal | undefined): Promise<void> {
    if (this.isClosed) return;
    const { promise, resolve } = deferred();
    const timer = this.clock.setTimer(resolve, ms, true);
    this.wakers.add(resolve);
    await (signal ? unlessAborted(promise, signal) : promise);
    this.wakers.delete(resolve);
    timer.cancel();
  }

  close(): void {
    this.isClosed = true;
    for (const wake of this.wakers) wake();
  }
}
