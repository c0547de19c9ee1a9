import type { Call } from './call.js';

/** Hears whether a retry inside a call has given up, so that retries around it do not multiply. */
export class SpentRetries {
  areSpent = false;
  private readonly outer: SpentRetries | undefined;
  readonly stopListening: () => void;

  constructor(call: Call) {
    this.outer = call.holds?.find(SpentRetries, SpentRetries);
    const hold = call.hold(SpentRetries, this);
    this.stopListening = hold.release.bind(hold);
  }

  /** Tells the nearest retry, or request, around this call. */
  report(): void {
    if (this.outer) this.outer.areSpent = true;
  }
}
