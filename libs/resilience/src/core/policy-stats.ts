import type { CircuitState } from './events.js';

// Counts are totals of this instance since boot. Policies keep them as plain numbers and
// exporters read them on demand, so metrics add nothing to a call.

export interface RateLimitStats {
  name: string;
  allowed: number;
  refused: number;
  shadowRefused: number;
  /** Decisions that Redis could not make. */
  storeErrors: number;
}

export interface LatencyHistogram {
  /** Upper bounds, rising. */
  boundsMs: readonly number[];
  /** Calls in each bucket alone. One longer than `boundsMs`: the last has no upper bound. */
  counts: readonly number[];
  sumMs: number;
}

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

export interface RetryStats {
  name: string;
  calls: number;
  retries: number;
  /** Retries that the budget withheld. */
  budgetExhausted: number;
}

export interface QueueCounts {
  completed: number;
  failed: number;
  /** Calls turned away on arrival. */
  refused: number;
  dropped: number;
  /** Calls that waited too long and never ran. */
  expired: number;
  cancelled: number;
  timedOut: number;
}

/** `depth`, `running`, `deferred` and `oldestAgeMs` are fleet-wide for a durable queue. */
export interface QueueStats extends QueueCounts {
  name: string;
  durable: boolean;
  depth: number;
  running: number;
  deferred: number;
  oldestAgeMs: number;
  /** The present limit, which moves when adaptive. */
  concurrency: number;
  maxDepth: number;
}

export interface StoreStatus {
  store: 'redis' | 'queueRedis';
  state: 'up' | 'down';
  /** Commands that failed or passed their deadline. */
  errors: number;
}
