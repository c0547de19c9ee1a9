import { messageOf } from '../../core/error-text.js';
import type { CircuitEvent, CircuitState } from '../../core/events.js';
import { LastCalls } from '../../core/last-calls.js';
import type { LatencyHistogram } from '../../core/metric.js';
import type { AttemptOutcome } from './circuit.js';

/** How a policy's circuits stand. */
export interface CircuitStatus {
  /** For a keyed circuit, the worst state of any key. */
  state: CircuitState;
  /** How many circuits are in each state: one in all, unless keyed. */
  circuits: Record<CircuitState, number>;
  /** Whether `forceOpen()` holds it open. */
  forced: boolean;
  /** Whether it is open only for the dependency's `Retry-After`, and will close with no probe. */
  paused: boolean;
  /** Why it opened, as in the `circuit` event. Unset while closed. */
  reason: string | undefined;
  /** While open and not forced, the time until it lets a call through. If keyed, the soonest. */
  probeInMs: number | undefined;
  /** The successes and failures in the window, since it last closed. */
  recent: { calls: number; failures: number };
}

/** A circuit's present status, and its totals since boot. */
export interface CircuitStats extends CircuitStatus {
  name: string;
  critical: boolean;
  /** The start of the last failure's message. */
  lastError: string | undefined;
  /** Whether each of the last ten calls since it closed failed, the oldest first. */
  lastCalls: boolean[];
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
const LONGEST_MESSAGE = 200;

export function zeroByState(): Record<CircuitState, number> {
  return { closed: 0, open: 0, 'half-open': 0 };
}

/** A policy's totals since boot, over all of its keys. */
export class CircuitCounters {
  timeouts = 0;
  shortCircuited = 0;
  fallbacks = 0;
  probes = 0;
  private readonly transitions = zeroByState();
  private readonly lastCalls = new LastCalls();
  private lastError: string | undefined;
  private successes = 0;
  private failures = 0;
  private ignored = 0;
  private readonly latencies = [0, ...LATENCY_BOUNDS_MS].fill(0);
  private latencySumMs = 0;

  record(outcome: AttemptOutcome, latencyMs: number, subject: unknown): void {
    if (outcome === 'failure') this.lastError = messageOf(subject).slice(0, LONGEST_MESSAGE);
    if (outcome === 'success') this.successes++;
    else if (outcome === 'failure') this.failures++;
    else this.ignored++;
    this.lastCalls.record(outcome === 'failure');
    let bucket = 0;
    while (latencyMs > (LATENCY_BOUNDS_MS[bucket] ?? Infinity)) bucket++;
    this.latencies[bucket] = (this.latencies[bucket] ?? 0) + 1;
    this.latencySumMs += latencyMs;
  }

  recordChange({ to, key }: Pick<CircuitEvent, 'to' | 'key'>): void {
    this.transitions[to]++;
    // The failures that opened it say nothing now. One key's recovery says nothing of the others.
    if (to === 'closed' && key === undefined) this.lastCalls.forget();
  }

  snapshot(): Omit<CircuitStats, 'name' | 'critical' | keyof CircuitStatus> {
    const { successes, failures, timeouts, ignored, shortCircuited, fallbacks, probes } = this;
    return {
      lastError: this.lastError,
      lastCalls: this.lastCalls.list(),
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
