import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Invoke } from '../../core/call.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import { show } from '../../core/option-schemas.js';
import type { QueueStats } from '../../core/policy-stats.js';
import type {
  Feature,
  Environment,
  PolicyIdentity,
  ProtectedMethod,
  RawOptions,
} from '../../core/policy.js';
import type { RedisConnection } from '../../redis/redis-connection.js';
import {
  parseQueueSettings,
  parseUseSettings,
  type QueueSettings,
} from './backpressure.settings.js';
import { DurableBackend } from '../../jobs/bullmq/durable-backend.js';
import { MemoryQueue } from './memory/memory-queue.js';
import { QueuePolicy } from './queue-policy.js';
import type { Queue } from './queue.js';

export type { QueuePolicy };

export interface QueuesContext extends Environment {
  readonly redis: RedisConnection | undefined;
  /** Runs durable queues in process too, for an app's own tests. */
  readonly inProcessOnly: boolean;
}

/** All of one application's queues. */
export class Queues implements Feature<QueuePolicy> {
  private readonly policies: QueuePolicy[] = [];
  private durableBackend: DurableBackend | undefined;

  constructor(private readonly context: QueuesContext) {}

  define(identity: PolicyIdentity, options: RawOptions): QueuePolicy {
    const settings = parseQueueSettings(options, identity.place);
    const queue =
      settings.durable && !this.context.inProcessOnly
        ? this.createDurable(identity, settings)
        : new MemoryQueue(identity, settings, this.context);
    const policy = new QueuePolicy(identity, settings, queue, this.context);
    this.policies.push(policy);
    return policy;
  }

  protect(policy: QueuePolicy, use: RawOptions, method: ProtectedMethod, next: Invoke): Invoke {
    return policy.protect(use, method, next);
  }

  /** Whether a method with this use resolves with `{ jobId }` in place of its result. */
  answersAccepted(policy: QueuePolicy, use: RawOptions): boolean {
    return parseUseSettings(policy.settings, use, policy.identity.place).respond === 'accepted';
  }

  get(name: string): QueuePolicy {
    const policy = this.policies.find(({ identity }) => identity.name === name);
    if (policy) return policy;
    const known = this.policies.map(({ identity }) => show(identity.name)).join(', ') || 'none';
    throw new ResilienceConfigError(
      'QueueRegistry.get',
      `no queue is named ${show(name)} (defined: ${known})`,
    );
  }

  /** Answers at once, with the last known figures of a durable queue. */
  stats(): Promise<QueueStats[]> {
    return Promise.resolve(this.policies.map(({ queue }) => queue.lastKnownStats()));
  }

  start(): Promise<void> {
    return this.onEvery((queue) => queue.start?.());
  }

  startWorkers(): Promise<void> {
    return this.onEvery((queue) => queue.startWorker?.());
  }

  /** Resolves when all queues are idle at once, since work in one may add work to another. */
  async drain(): Promise<void> {
    do {
      await this.onEvery((queue) => queue.drain());
      await nextTurn();
    } while (this.policies.some(({ queue }) => queue.busy));
  }

  async close(): Promise<void> {
    await this.onEvery((queue) => queue.close());
    await this.durableBackend?.close();
  }

  private async onEvery(act: (queue: Queue) => Promise<void> | undefined): Promise<void> {
    await Promise.all(this.policies.map(async ({ queue }) => act(queue)));
  }

  private createDurable(identity: PolicyIdentity, settings: QueueSettings): Queue {
    const { redis } = this.context;
    if (!redis) {
      throw new ResilienceConfigError(
        identity.place,
        'durable needs Redis: give ResilienceModule the option redis or queueRedis',
      );
    }
    if (identity.generated) {
      throw new ResilienceConfigError(
        identity.place,
        'durable needs a name, by which every instance and release finds the jobs',
      );
    }
    this.durableBackend ??= new DurableBackend(this.context, redis);
    return this.durableBackend.create(identity, settings);
  }
}
