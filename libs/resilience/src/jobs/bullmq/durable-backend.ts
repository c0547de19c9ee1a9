import { ResilienceConfigError } from '../../core/config-error.js';
import type { Environment, PolicyIdentity } from '../../core/policy.js';
import type { RedisConnection } from '../../redis/redis-connection.js';
import type { QueueSettings } from '../../policies/backpressure/backpressure.settings.js';
import { newQueueCounts } from '../../policies/backpressure/outcome.js';
import type { Queue } from '../../policies/backpressure/queue.js';
import { BullMqLink } from './bullmq-link.js';
import { BullMqQueue } from './bullmq-queue.js';
import { JobStore, type StoreLimits } from './job-store.js';
import { LayoutCheck } from './layout-check.js';
import { addressOf } from './queue-address.js';

const PLACE = '@Backpressure({ durable: true })';
const REFUSAL_CODES = { dropped: 'dropped', expired: 'queue_timeout' } as const;

/** What all of an application's durable queues share. */
export class DurableBackend {
  private readonly link: BullMqLink;
  private readonly layout: LayoutCheck;

  constructor(
    private readonly context: Environment,
    private readonly redis: RedisConnection,
  ) {
    this.link = new BullMqLink(redis, PLACE);
    this.layout = new LayoutCheck(redis, this.link, PLACE);
  }

  create(identity: PolicyIdentity, settings: QueueSettings): Queue {
    const { clock, events, lifecycle } = this.context;
    const counts = newQueueCounts();
    const address = addressOf(identity.publicName, this.redis);
    const limits = limitsOf(settings, identity.place);
    const store = new JobStore(this.redis, address, limits, (reason, count) => {
      counts[reason] += count;
      if (reason === 'cancelled') return;
      for (let left = count; left > 0; left--) events.refused(identity.name, REFUSAL_CODES[reason]);
    });
    const context = { clock, events, lifecycle, identity, settings, counts, store };
    return new BullMqQueue(context, this.link, this.layout);
  }

  /** Called after the queues have closed. */
  close(): Promise<void> {
    return this.link.close();
  }
}

function limitsOf(settings: QueueSettings, place: string): StoreLimits {
  const { concurrency, maxDepth, maxDeferred, overflow, attempts, keep } = settings;
  if (concurrency === 'adaptive') {
    throw new ResilienceConfigError(
      place,
      "concurrency cannot be 'adaptive' in a durable queue: the limit is the whole fleet's, and " +
        'each worker sees only its own runs. Give a number',
    );
  }
  const dropOldest = overflow === 'drop-oldest';
  const kept = { keepMs: keep.ageMs, keepCount: keep.count };
  return { concurrency, maxDepth, maxDeferred, dropOldest, attempts, ...kept };
}
