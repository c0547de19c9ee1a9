import type { CircuitState } from '../../core/events.js';
import type { LatencyHistogram } from '../../core/metric.js';
import type { Outcome } from './circuit.js';

export interface CircuitStats {
  name: string;
  /** For a keyed circuit, the worst state of any key. */
  state: CircuitState;
  critical: boolean;
  /** How many circuits are in each state: one in all, unless keyed. */
  circuits: Record<CircuitState, number>;
  /** Changes into each state. */
  transitions: Record<CircuitState, number>;
  successes: number;
  /** Timeouts included. */
  failures: number;
  timeouts: number;
  /** Calls that counted neither way. */
  ignored: number;
  shortCircuited: number;
  fallbacks: number;
  probes: number;
  latency: LatencyHistogram;
}

const LATENCY_BOUNDS_MS = [1, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000];

export function zeroByState(): Record<CircuitState, number> {
  return { closed: 0, open: 0, 'half-open': 0 };
}

/** A policy's totals since boot, over all of its keys. */
export class CircuitCounters {
  readonly transitions = zeroByState();
  timeouts = 0;
  shortCircuited = 0;
  fallbacks = 0;
  probes = 0;
  private successes = 0;
  private failures = 0;
  private ignored = 0;
  private readonly latencies = [0, ...LATENCY_BOUNDS_MS].fill(0);
  private latencySumMs = 0;

  record(outcome: Outcome, latencyMs: number): void {
    if (outcome === 'success') this.successes++;
    else if (outcome === 'failure') this.failures++;
    else this.ignored++;
    let bucket = 0;
    while (latencyMs > (LATENCY_BOUNDS_MS[bucket] ?? Infinity)) bucket++;
    this.latencies[bucket] = (this.latencies[bucket] ?? 0) + 1;
    this.latencySumMs += latencyMs;
  }

  snapshot(): Omit<CircuitStats, 'name' | 'state' | 'critical' | 'circuits'> {
    const { successes, failures, timeouts, ignored, shortCircuited, fallbacks, probes } = this;
    return {
      transitions: { ...this.transitions },
      successes,
      failures,
      timeouts,
      ignored,
      shortCircuited,
      fallbacks,
      probes,
      latency: {
        boundsMs: LATENCY_BOUNDS_MS,
        counts: [...this.latencies],
        sumMs: this.latencySumMs,
      },
    };
  }
}
