import type { CircuitState } from '../../core/events.js';
import type { CircuitStats } from './circuit-counters.js';

export interface CircuitHandle {
  /** For all the keys of a keyed circuit, the worst state of any. */
  readonly state: CircuitState;
  /**
   * Runs `work` through the circuit. If `work` declares a parameter, it gets a signal that fires
   * on timeout. A fallback function in the module's `circuits` applies.
   */
  execute<T>(work: (signal: AbortSignal) => T | PromiseLike<T>): Promise<T>;
  /** Totals since boot, over all keys. */
  stats(): CircuitStats;
  /** Refuses every call until `reset()`. */
  forceOpen(): void;
  /** Closes the circuit and forgets its recent failures. */
  reset(): void;
}
