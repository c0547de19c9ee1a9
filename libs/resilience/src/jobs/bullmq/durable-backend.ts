import { ResilienceConfigError } from '../../core/config-error.js';
import type { Environment } from '../../core/environment.js';
import type { PolicyIdentity } from '../../core/policy.js';
import type { RedisConnection } from '../../redis/redis-connection.js';
import type { QueueSettings } from '../../policies/backpressure/backpressure.settings.js';
import { newQueueCounts } from '../../policies/backpressure/outcome.js';
import type { Queue } from '../queue.js';
import { RedisStores } from '../../redis/redis-stores.js';
import { BullMqLink } from './bullmq-link.js';
import { BullMqQueue } from './bullmq-queue.js';
import { JobStore, type StoreLimits } from './job-store.js';
import { LayoutCheck } from './layout-check.js';
import { addressOf } from './queue-address.js';

const PLACE = '@Backpressure({ durable: true })';
const REFUSAL_CODES = { dropped: 'dropped', expired: 'queue_timeout' } as const;

export function createDurableQueue(
  identity: PolicyIdentity,
  settings: QueueSettings,
  environment: Environment,
): Queue {
  if (!environment.service(RedisStores).queueRedis) {
    const cause = 'durable needs Redis: give ResilienceModule the option redis or queueRedis';
    throw new ResilienceConfigError(identity.place, cause);
  }
  return environment.service(DurableBackend).create(identity, settings);
}

/** What all of an application's durable queues share. */
class DurableBackend {
  private readonly redis: RedisConnection;
  private readonly link: BullMqLink;
  private readonly layout: LayoutCheck;

  constructor(private readonly context: Environment) {
    const redis = (this.redis = context.service(RedisStores).queueRedis as RedisConnection);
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
  stopWork(): Promise<void> {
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
