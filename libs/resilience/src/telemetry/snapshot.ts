import type { Lifecycle } from '../core/environment.js';
import type { QueueStats } from '../policies/backpressure/queue.js';
import type { CircuitStats } from '../policies/circuit-breaker/circuit-counters.js';
import type { OverloadStats } from '../policies/overload/overload-gate.js';
import type { EventLoopLoad } from '../core/event-loop-monitor.js';
import type { AdmissionStats } from '../policies/admission/route-admission.js';
import type { RateLimitStats } from '../policies/rate-limit/rate-limit-policy.js';
import type { RetryStats } from '../policies/retry/retry-policy.js';
import type { StoreStatus } from '../redis/redis-connection.js';
import type { UpstreamStats } from '../upstreams/replica.js';
import type { JobCounts, RefusalCount } from './event-counts.js';

/** One instance at one moment: all that health, metrics and the dashboard are made from. */
export interface Snapshot {
  readonly phase: Lifecycle['phase'];
  readonly refusals: readonly RefusalCount[];
  /** For each queue, its jobs that did not complete. */
  readonly jobs: readonly { readonly queue: string; readonly counts: JobCounts }[];
  readonly failures: readonly { readonly source: string; readonly count: number }[];
  /** The figures of every policy, by its kind's key. */
  readonly policies: Readonly<Record<string, readonly { readonly name: string }[]>>;
  readonly rateLimits: readonly RateLimitStats[];
  readonly circuits: readonly CircuitStats[];
  readonly retries: readonly RetryStats[];
  readonly queues: readonly QueueStats[];
  readonly upstreams: readonly UpstreamStats[];
  readonly admissions: readonly AdmissionStats[];
  readonly stores: readonly StoreStatus[];
  readonly overload: OverloadStats | undefined;
  readonly eventLoop: EventLoopLoad;
  readonly memory: { readonly heapUsed: number; readonly heapLimit: number; readonly rss: number };
}
