import type { OverloadStats } from '../policies/overload/overload-gate.js';
import type { EventLoopLoad } from '../core/event-loop-monitor.js';
import type {
  CircuitStats,
  QueueStats,
  RateLimitStats,
  RetryStats,
  StoreStatus,
} from '../core/policy-stats.js';
import type { Lifecycle } from '../core/policy.js';
import type { RefusalCount } from './refusal-tally.js';

/** One instance at one moment: all that health, metrics and the dashboard are made from. */
export interface Snapshot {
  readonly phase: Lifecycle['phase'];
  readonly refusals: readonly RefusalCount[];
  readonly rateLimits: readonly RateLimitStats[];
  readonly circuits: readonly CircuitStats[];
  readonly retries: readonly RetryStats[];
  readonly queues: readonly QueueStats[];
  readonly stores: readonly StoreStatus[];
  readonly overload: OverloadStats | undefined;
  readonly eventLoop: EventLoopLoad;
  readonly memory: { readonly heapUsed: number; readonly heapLimit: number; readonly rss: number };
}
