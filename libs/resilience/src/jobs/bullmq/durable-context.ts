import type { Environment } from '../../core/environment.js';
import type { PolicyIdentity } from '../../core/policy.js';
import type { QueueSettings } from '../../policies/backpressure/backpressure.settings.js';
import { drainTimeMs } from '../../policies/backpressure/drain-rate.js';
import type { QueueCounts } from '../../policies/backpressure/queue.js';
import type { JobStore } from './job-store.js';

/** What the parts of one durable queue share. */
export interface DurableContext extends Pick<Environment, 'clock' | 'events' | 'lifecycle'> {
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
