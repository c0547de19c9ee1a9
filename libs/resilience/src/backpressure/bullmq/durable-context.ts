import type { QueueCounts } from '../../common/policy-stats.js';
import type { FeatureContext, PolicyIdentity } from '../../common/policy.js';
import type { QueueSettings } from '../backpressure.settings.js';
import { drainTimeMs } from '../drain-rate.js';
import type { JobStore } from './job-store.js';

/** What the parts of one durable queue share. */
export interface DurableContext extends FeatureContext {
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
