import type { CircuitState } from '../core/events.js';
import type { QueueStats } from '../policies/backpressure/queue.js';

export interface ResilienceHealthDetails {
  /** Something is wrong, but the instance is ready. Terminus 11 has no status that says so. */
  degraded: boolean;
  /** What is wrong, worst first. */
  problems: string[];
  /** The circuits that are not closed. */
  circuits: Record<string, CircuitState>;
  queues: Record<string, Pick<QueueStats, 'depth' | 'maxDepth' | 'running' | 'oldestAgeMs'>>;
  stores: Record<string, 'up' | 'down'>;
  eventLoop: { delayMs: number; utilization: number };
}
