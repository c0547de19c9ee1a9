import type { QueueCounts } from '../../core/policy-stats.js';
import type { Environment, PolicyIdentity } from '../../core/policy.js';
import type { QueueSettings } from '../../policies/backpressure/backpressure.settings.js';
import { drainTimeMs } from '../../policies/backpressure/drain-rate.js';
import type { JobStore } from './job-store.js';

/** What the parts of one durable queue share. */
export interface DurableContext extends Environment {
  readonly identity: PolicyIdentity;
  readonly settings: QueueSettings;
  readonly counts: QueueCounts;
  readonly store: JobStore;
}

export function retryAfterMs({ figures, limits, meanRunMs }: JobStore): number {
  return drainTimeMs(figures.depth + figures.deferred, limits.concurrency, meanRunMs);
}

/** For work in the background: the connection reports an outage, and upkeep makes up for it. */
export function ignoreFailure(): undefined {
  return undefined;
}
