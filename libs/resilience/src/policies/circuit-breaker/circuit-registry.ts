import type { PolicyCatalog } from '../../core/policy-catalog.js';
import type { CircuitStats } from './circuit-counters.js';
import type { CircuitHandle } from './circuit-handle.js';
import type { CircuitPolicy } from './circuit-policy.js';
import { PolicyHandle } from './policy-handle.js';

/** Looks at, runs calls through, and overrides the application's circuits. */
export class CircuitRegistry {
  /** @internal */
  constructor(private readonly circuits: PolicyCatalog<CircuitPolicy>) {}

  /**
   * A circuit by its name, or by `Class.method` if it has none. For a keyed circuit, `key` picks
   * one of them; without it, the handle stands for all.
   */
  get(name: string, key?: string | number | bigint): CircuitHandle {
    return new PolicyHandle(this.circuits.get(name, 'CircuitRegistry.get'), key);
  }

  /** The totals of every circuit. */
  stats(): CircuitStats[] {
    return this.circuits.all().map((policy) => policy.stats());
  }
}
