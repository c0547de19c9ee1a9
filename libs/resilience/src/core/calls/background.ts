import { Cancellation } from '../cancellation.js';

export type Origin = 'event' | 'schedule' | 'job';

/** The longest that a job waits in its slot. Past that it is refused, and waits in storage. */
export function longestJobWaitMs(hasBegun: boolean, hasAttemptsLeft: boolean): number {
  // Going back to storage costs nothing before the method has begun, and an attempt afterwards.
  if (!hasBegun) return 999;
  return hasAttemptsLeft ? 60_000 : Infinity;
}

/** One run of work that nobody waits for. Its calls wait where a request's would be refused. */
export class Background {
  /** Fires when it can wait no longer. From then on its calls wait only as a request's would. */
  readonly patience = new Cancellation();

  constructor(
    readonly origin: Origin,
    /** The end of an outage is unknown, so it waits for a circuit only if this has no limit. */
    readonly longestWaitMs = (): number => Infinity,
  ) {}

  /** Each of its waits passes through here. `hurry` must end that wait, or shorten it. */
  waitFor<Value>(wait: Promise<Value>, hurry: () => void): Promise<Value> {
    return wait.finally(this.patience.onCancel(hurry));
  }
}
