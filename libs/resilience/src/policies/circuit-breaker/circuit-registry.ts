import type { CircuitStats } from '../../core/policy-stats.js';
import type { CircuitHandle } from './circuit-handle.js';
import type { Circuits } from './circuits.js';
import { PolicyHandle } from './policy-handle.js';

/** Looks at, runs calls through, and overrides the application's circuits. */
export class CircuitRegistry {
  /** @internal */
  constructor(private readonly circuits: Circuits) {}

  /**
   * A circuit by its name, or by `Class.method` if it has none. For a keyed circuit, `key` picks
   * one of them; without it, the handle stands for all.
   */
  get(name: string, key?: string | number | bigint): CircuitHandle {
    return new PolicyHandle(this.circuits.named(name), key);
  }

  /** The totals of every circuit. */
  stats(): CircuitStats[] {
    return this.circuits.stats();
  }
}
