import { ResilienceConfigError } from '../core/config-error.js';
import type { Environment } from '../core/environment.js';
import { type PolicyIdentity, type PolicyKind } from '../core/policy.js';
import { QUEUE_METRICS } from '../policies/backpressure/backpressure.metrics.js';
import { queueSchema, type QueueSettings } from '../policies/backpressure/backpressure.settings.js';
import { MemoryQueue } from './memory-queue.js';
import { QueuePolicy } from './queue-policy.js';
import type { Queue } from './queue.js';
import { RedisStores } from '../redis/redis-stores.js';
import { DurableQueue } from './bullmq/durable-queue.js';

export const backpressure: PolicyKind<QueuePolicy> = {
  decorator: 'Backpressure',
  key: 'queues',
  wrapOption: 'queue',
  schema: queueSchema,
  useOptions: ['priority', 'respond'],
  liveOptions: ['concurrency', 'maxDepth', 'maxDeferred', 'maxWait', 'timeout'],
  metrics: QUEUE_METRICS,
  isShared: ({ shared }, environment) => shared && !!environment.service(RedisStores).redis,
  create: (identity, settings, environment) =>
    new QueuePolicy(identity, settings, createQueue(identity, settings, environment), environment),
  stages: (uses, method) => uses.map(({ policy, options }) => policy.stage(options, method)),
};

function createQueue(
  identity: PolicyIdentity,
  settings: QueueSettings,
  environment: Environment,
): Queue {
  if (!settings.durable || environment.settings.policiesOff) {
    return new MemoryQueue(identity, settings, environment);
  }
  if (identity.generated) {
    const cause = 'durable needs a name, by which every instance and release finds the jobs';
    throw new ResilienceConfigError(identity.place, cause);
  }
  if (environment.settings.isTest && !environment.service(RedisStores).queueRedis) {
    return new MemoryQueue(identity, settings, environment);
  }
  return new DurableQueue(identity, settings, environment);
}
