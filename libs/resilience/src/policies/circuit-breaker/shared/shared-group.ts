import { CircuitGroup } from '../circuit-group.js';
import type { CircuitHost } from '../circuit.js';
import type { FleetStore } from './fleet-store.js';
import { SharedCircuit } from './shared-circuit.js';

const SYNCED_AT_ONCE = 100;

/** The circuits of a shared policy, kept in step with the fleet. */
export class SharedGroup extends CircuitGroup<SharedCircuit> {
  constructor(
    host: CircuitHost,
    place: string,
    private readonly store: FleetStore,
  ) {
    super(host, place, (id) => new SharedCircuit(host, store, id));
    store.onRecovery(() => void this.catchUp());
    store.onChange((id) => void this.forId(id)?.sync());
  }

  /** Learns, and tells, what happened while this instance could not hear the fleet. */
  async catchUp(): Promise<void> {
    const theirs = (await this.store.unclosedIds()).flatMap((id) => this.forId(id) ?? []);
    const circuits = [...new Set([...theirs, ...this.all().filter(({ quiet }) => !quiet)])];
    while (circuits.length > 0) {
      await Promise.all(circuits.splice(0, SYNCED_AT_ONCE).map((circuit) => circuit.sync()));
    }
  }

  async flush(): Promise<void> {
    await Promise.all(this.all().map(({ exchanges }) => exchanges));
  }

  private forId(id: string | undefined): SharedCircuit | undefined {
    return id === undefined ? this.root : this.table?.forId(id);
  }
}
