import type { Cancellation } from './calls/cancellation.js';
import type { Clock } from './clock.js';

/** Waits in the middle of admitted calls, which a cancellation or the app's closing cuts short. */
export class Pauses {
  private readonly wakers = new Set<() => void>();
  private isClosed = false;

  constructor(private readonly clock: Clock) {}

  get closed(): boolean {
    return this.isClosed;
  }

  wait(ms: number, cancellation: Cancellation | undefined): Promise<void> {
    return new Promise((resolve) => {
      const wake = (): void => {
        timer.cancel();
        this.wakers.delete(wake);
        resolve();
      };
      const timer = this.clock.setTimer(wake, ms, true);
      this.wakers.add(wake);
      if (this.isClosed) wake();
      cancellation?.onCancel(wake);
    });
  }

  close(): void {
    this.isClosed = true;
    for (const wake of this.wakers) wake();
  }
}
