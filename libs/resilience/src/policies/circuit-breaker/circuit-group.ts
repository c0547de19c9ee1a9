import { ResilienceConfigError } from '../../core/config-error.js';
import { show } from '../../core/option-schemas.js';
import { zeroByState } from './circuit-counters.js';
import type { CircuitStats } from './circuit-counters.js';
import { CircuitTable } from './circuit-table.js';
import type { Circuit, CircuitHost } from './circuit.js';

/** The circuits of one policy: just its root, or one for each key. */
export class CircuitGroup<C extends Circuit = Circuit> {
  /** In a keyed group it takes calls only while forced open, which stops every key at once. */
  readonly root: C;
  readonly table: CircuitTable<C> | undefined;

  constructor(
    private readonly host: CircuitHost,
    private readonly place: string,
    create: (id?: string) => C,
  ) {
    const { key, shared } = host.settings;
    this.root = create();
    this.table = key && new CircuitTable(host.clock, create, shared);
  }

  all(): C[] {
    return [this.root, ...(this.table?.all() ?? [])];
  }

  forArguments(self: object, args: unknown[]): C {
    const { key } = this.host.settings;
    return key && !this.root.forced ? this.forKey(key.apply(self, args)) : this.root;
  }

  /** Calls with no key share one circuit. An object is refused: all would read as the same text. */
  forKey(key: unknown): C {
    if (!this.table) throw new ResilienceConfigError(this.place, 'the circuit has no key option');
    if (typeof key === 'string') return this.table.forKey(key);
    if (typeof key === 'number' || typeof key === 'bigint') return this.table.forKey(String(key));
    if (key === undefined || key === null) return this.table.forKey('');
    const found = typeof key === 'object' ? 'an object' : show(key);
    throw new ResilienceConfigError(
      this.place,
      `key must give text or a number, but gave ${found}`,
    );
  }

  census(): Pick<CircuitStats, 'state' | 'circuits'> {
    const now = this.host.clock.now();
    const { root, table } = this;
    const circuits = zeroByState();
    for (const circuit of table?.all() ?? [root]) {
      circuits[root.forced ? 'open' : circuit.stateAt(now)]++;
    }
    if (root.forced || circuits.open > 0) return { state: 'open', circuits };
    return { state: circuits['half-open'] > 0 ? 'half-open' : 'closed', circuits };
  }
}
