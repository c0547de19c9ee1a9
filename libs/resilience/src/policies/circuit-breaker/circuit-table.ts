import type { Clock } from '../../core/clock.js';
import { digest } from '../../core/digest.js';
import type { Circuit } from './circuit.js';

export const MAX_KEYED_CIRCUITS = 10_000;

/** Evicting in batches spreads the cost of ranking every circuit over this many new keys. */
const EVICTED_AT_ONCE = 250;
const LONGEST_PLAIN_KEY = 64;

/** What forgetting a circuit would lose. */
function worth(circuit: Circuit, now: number): number {
  if (circuit.forced) return 4;
  const state = circuit.stateAt(now);
  if (state === 'open') return 3;
  if (circuit.running > 0) return 2;
  return state === 'half-open' ? 1 : 0;
}

/** The circuits of a keyed policy, bounded in number. */
export class CircuitTable<C extends Circuit = Circuit> {
  private readonly circuits = new Map<string, C>();

  constructor(
    private readonly clock: Clock,
    private readonly create: (id: string) => C,
    /** Other instances know a circuit only by its digest, so a shared one is filed under that. */
    private readonly filedById: boolean,
  ) {}

  all(): Iterable<C> {
    return this.circuits.values();
  }

  forKey(key: string): C {
    if (this.filedById) return this.forId(digest(key));
    const slot = key.length > LONGEST_PLAIN_KEY ? digest(key).padEnd(LONGEST_PLAIN_KEY + 1) : key;
    // A copy, because a substring keeps the whole text that it was cut from alive.
    return this.circuits.get(slot) ?? this.add(structuredClone(slot), digest(key));
  }

  forId(id: string): C {
    return this.circuits.get(id) ?? this.add(id, id);
  }

  private add(slot: string, id: string): C {
    if (this.circuits.size >= MAX_KEYED_CIRCUITS) this.evict();
    const circuit = this.create(id);
    this.circuits.set(slot, circuit);
    return circuit;
  }

  private evict(): void {
    const now = this.clock.now();
    const ranked = Array.from(this.circuits, ([slot, circuit]) => ({
      slot,
      worth: worth(circuit, now),
      usedAt: circuit.lastUsedAt,
    })).sort((a, b) => a.worth - b.worth || a.usedAt - b.usedAt);
    for (const { slot } of ranked.slice(0, EVICTED_AT_ONCE)) this.circuits.delete(slot);
  }
}
