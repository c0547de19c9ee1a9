import type { Clock } from '../../core/clock.js';
import type { CircuitEvent, CircuitState } from '../../core/events.js';
import type { Carrier } from './carrier.js';
import type { CircuitSettings } from './circuit-breaker.settings.js';
import { TripRule } from './trip-rule.js';

/** `ignored` says nothing about the dependency. */
export type Outcome = 'success' | 'failure' | 'ignored';

interface Closed {
  readonly state: 'closed';
  readonly rule: TripRule;
}

interface Open {
  readonly state: 'open';
  /** `Infinity` when forced. */
  readonly until: number;
}

interface HalfOpen {
  readonly state: 'half-open';
  /** Probes running or passed. */
  taken: number;
  passed: number;
  /** From then on one more probe may start, so one that hangs cannot hold the circuit for ever. */
  spareAt: number;
}

/** One stay in a state. A call's result counts only in the phase that admitted it. */
export type Phase = Closed | Open | HalfOpen;

export type Cause = Pick<CircuitEvent, 'reason' | 'probeLatencyMs'> & { failures?: number };

/** What all the circuits of one policy have in common. */
export interface CircuitHost {
  readonly settings: CircuitSettings;
  readonly clock: Clock;
  createCarrier(): Carrier;
  announce(change: Omit<CircuitEvent, 'type' | 'policy'>): void;
}

const RESET_JITTER = 0.1;
const SHORTEST_PATIENCE_MS = 1000;
export const PROBE_WAIT_MS = 1000;

/** How long a probe keeps its place. */
export function probePatienceMs({ timeout, resetTimeout }: CircuitSettings): number {
  return Math.max(timeout === undefined ? resetTimeout : 2 * timeout, SHORTEST_PATIENCE_MS);
}

/** The state machine. It has no timer: an open circuit turns half-open when next looked at. */
export class Circuit {
  readonly carrier: Carrier;
  running = 0;
  lastUsedAt: number;
  protected phase: Phase;

  constructor(
    protected readonly host: CircuitHost,
    /** A digest of its key, if it has one. */
    readonly id?: string,
  ) {
    this.carrier = host.createCarrier();
    this.phase = { state: 'closed', rule: new TripRule(host.settings) };
    this.lastUsedAt = host.clock.now();
  }

  get isClosed(): boolean {
    return this.phase.state === 'closed';
  }

  get forced(): boolean {
    return this.phase.state === 'open' && this.phase.until === Infinity;
  }

  stateAt(now: number): CircuitState {
    if (this.phase.state === 'open' && now >= this.phase.until) {
      this.halfOpen({ reason: 'reset-timeout' });
    }
    return this.phase.state;
  }

  /** How long a caller should stay away; 0 when a call may start. */
  waitMs(now: number): number {
    this.lastUsedAt = now;
    if (this.stateAt(now) === 'closed') return 0;
    const { phase } = this;
    const { halfOpenProbes, resetTimeout } = this.host.settings;
    if (phase.state === 'half-open') {
      return phase.taken < halfOpenProbes || now >= phase.spareAt ? 0 : PROBE_WAIT_MS;
    }
    return phase.state === 'open' && !this.forced ? phase.until - now : resetTimeout;
  }

  /** Starts a call, once `waitMs` has allowed it. Each must be settled exactly once. */
  admit(now: number): Phase {
    const { phase } = this;
    this.running++;
    if (phase.state === 'half-open') {
      phase.taken++;
      phase.spareAt = now + probePatienceMs(this.host.settings);
    }
    return phase;
  }

  isIn(phase: Phase): boolean {
    return phase === this.phase;
  }

  settle(phase: Phase, outcome: Outcome, latencyMs: number, now: number): void {
    this.running--;
    if (!this.isIn(phase)) return;
    const { slowCall } = this.host.settings;
    const slow = slowCall !== undefined && latencyMs > slowCall.after;
    if (phase.state === 'half-open') {
      this.settleProbe(phase, outcome, slow, latencyMs);
    } else if (phase.state === 'closed' && outcome !== 'ignored') {
      const reason = phase.rule.record(outcome === 'failure', slow, now);
      if (reason) this.trip({ reason, failures: phase.rule.failures });
    }
  }

  forceOpen(): void {
    this.open(Infinity, { reason: 'manual' });
  }

  reset(): void {
    this.close({ reason: 'manual' });
  }

  protected open(forMs: number, cause: Cause): void {
    const resetMs = forMs === Infinity ? undefined : Math.ceil(forMs);
    this.enter({ state: 'open', until: this.host.clock.now() + forMs }, cause, resetMs);
  }

  protected halfOpen(cause: Cause): void {
    this.enter({ state: 'half-open', taken: 0, passed: 0, spareAt: Infinity }, cause);
  }

  protected close(cause: Cause): void {
    this.enter({ state: 'closed', rule: new TripRule(this.host.settings) }, cause);
  }

  protected enter(phase: Phase, cause: Cause, resetMs?: number): void {
    const from = this.phase.state;
    this.phase = phase;
    if (phase.state === 'open') this.carrier.open();
    else this.carrier.close();
    if (from === phase.state) return;
    this.host.announce({ key: this.id, from, to: phase.state, failures: 0, resetMs, ...cause });
  }

  private settleProbe(phase: HalfOpen, outcome: Outcome, slow: boolean, probeLatencyMs: number) {
    if (outcome === 'ignored') {
      phase.taken--;
      phase.spareAt = -Infinity;
    } else if (outcome === 'failure') {
      this.trip({ reason: 'probe-failed', failures: 1, probeLatencyMs });
    } else if (slow) {
      this.trip({ reason: 'probe-slow', probeLatencyMs });
    } else if (++phase.passed >= this.host.settings.halfOpenProbes) {
      this.close({ reason: 'probe-succeeded', probeLatencyMs });
    }
  }

  /** The jitter only shortens, so a caller who waits `resetTimeout` always finds it over. */
  private trip(cause: Cause): void {
    this.open(this.host.settings.resetTimeout * (1 - RESET_JITTER * Math.random()), cause);
  }
}
