import { ResilienceConfigError } from '../../core/config-error.js';
import { digest } from '../../core/digest.js';
import { keyText } from '../../core/key-text.js';
import { zeroByState, type CircuitStatus } from './circuit-counters.js';
import type { Circuit, CircuitHost } from './circuit.js';

export const MAX_KEYED_CIRCUITS = 10_000;

/** Evicting in batches spreads the cost of ranking every circuit over this many new keys. */
const EVICTED_AT_ONCE = 250;
const LONGEST_PLAIN_KEY = 64;
const SHORTEST_IDLE_MS = 60_000;

/** What forgetting a circuit would lose. */
function worth(circuit: Circuit, now: number): number {
  if (circuit.forced) return 4;
  const state = circuit.stateAt(now);
  if (state === 'open') return 3;
  if (circuit.running > 0 || circuit.breaker.isExposed) return 2;
  return state === 'half-open' ? 1 : 0;
}

/** The circuits of one policy: just its root, or one for each key, bounded in number. */
export class CircuitGroup<C extends Circuit = Circuit> {
  /** In a keyed group it takes calls only while forced open, which stops every key at once. */
  readonly root: C;
  readonly isKeyed: boolean;
  private readonly keyed = new Map<string, C>();
  private sweptAt = -Infinity;

  constructor(
    private readonly host: CircuitHost,
    private readonly place: string,
    private readonly create: (id?: string) => C,
  ) {
    this.root = create();
    this.isKeyed = host.settings.key !== undefined;
  }

  all(): C[] {
    return [this.root, ...this.keyed.values()];
  }

  forArguments(self: object, args: unknown[]): C {
    const { key } = this.host.settings;
    return key && !this.root.forced ? this.forKey(key.apply(self, args)) : this.root;
  }

  /** Whether it has a circuit for each key, or for each URL of an upstream. */
  get hasMany(): boolean {
    return this.isKeyed || this.keyed.size > 0;
  }

  forTarget(key: string | undefined): C {
    return key === undefined || this.root.forced ? this.root : this.circuitOf(key);
  }

  forKey(key: unknown): C {
    if (!this.hasMany) throw new ResilienceConfigError(this.place, 'the circuit has no key option');
    // Calls with no key share one circuit.
    return this.circuitOf(keyText(key, this.place) ?? '');
  }

  private circuitOf(text: string): C {
    // Other instances know a circuit only by its digest, so a shared one is filed under that.
    if (this.host.settings.shared) return this.filed(digest(text));
    const slot =
      text.length > LONGEST_PLAIN_KEY ? digest(text).padEnd(LONGEST_PLAIN_KEY + 1) : text;
    // A copy, because a substring keeps the whole text that it was cut from alive.
    return this.keyed.get(slot) ?? this.add(structuredClone(slot), digest(text));
  }

  status(): CircuitStatus {
    const now = this.host.clock.now();
    const { root } = this;
    const circuits = zeroByState();
    const recent = { calls: 0, failures: 0 };
    let worst = root;
    for (const circuit of this.hasMany && !root.wasCalled ? this.keyed.values() : this.all()) {
      const state = circuit.stateAt(now);
      const { calls, failures } = circuit.breaker.counts();
      circuits[root.forced ? 'open' : state]++;
      recent.calls += calls;
      recent.failures += failures;
      if (state === 'closed' || root.forced) continue;
      const [forMs, worstMs] = [circuit.openForMs(now), worst.openForMs(now)];
      if (worstMs === 0 || (forMs > 0 && forMs < worstMs)) worst = circuit;
    }
    const state = worst.stateAt(now);
    return {
      state,
      circuits,
      recent,
      forced: worst.forced,
      paused: worst.isPaused,
      reason: state === 'closed' ? undefined : worst.openReason,
      probeInMs: state === 'open' && !worst.forced ? Math.ceil(worst.openForMs(now)) : undefined,
    };
  }

  /** A shared circuit, by the name that the fleet has for it. */
  protected forId(id: string | undefined): C {
    return id === undefined ? this.root : this.filed(id);
  }

  private filed(id: string): C {
    return this.keyed.get(id) ?? this.add(id, id);
  }

  private add(slot: string, id: string): C {
    this.sweep();
    if (this.keyed.size >= MAX_KEYED_CIRCUITS) this.evict();
    const circuit = this.create(id);
    this.keyed.set(slot, circuit);
    return circuit;
  }

  /** An opossum takes kilobytes, so a key that has nothing left to remember gives it up. */
  private sweep(): void {
    const now = this.host.clock.now();
    const idleSince = now - Math.max(this.host.settings.window, SHORTEST_IDLE_MS);
    if (this.sweptAt > idleSince) return;
    this.sweptAt = now;
    for (const [slot, circuit] of this.keyed) {
      if (circuit.isBlankSince(idleSince)) this.keyed.delete(slot);
    }
  }

  private evict(): void {
    const now = this.host.clock.now();
    const ranked = Array.from(this.keyed, ([slot, circuit]) => ({
      slot,
      circuit,
      worth: worth(circuit, now),
    })).sort((a, b) => a.worth - b.worth || a.circuit.lastUsedAt - b.circuit.lastUsedAt);
    for (const { slot, circuit } of ranked.slice(0, EVICTED_AT_ONCE)) {
      this.keyed.delete(slot);
      if (circuit.breaker.isExposed) circuit.shutdown();
    }
  }
}
