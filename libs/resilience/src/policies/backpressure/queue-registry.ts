import type { PolicyCatalog } from '../../core/policy-catalog.js';
import type { AcceptedJob, JobView } from './job.js';
import type { QueuePolicy } from './queue-policy.js';
import type { QueueStats } from './queue.js';

export interface QueueHandle {
  /** Accepts a call of the queue's method as a job, without waiting for it to run. */
  enqueue(...args: unknown[]): Promise<AcceptedJob>;
  /** `undefined` for an unknown id, and for a job that finished too long ago. */
  job(id: string): Promise<JobView | undefined>;
  stats(): Promise<QueueStats>;
}

/** Finds the application's queues by name. */
export class QueueRegistry {
  /** @internal */
  private readonly queues: PolicyCatalog<QueuePolicy>;

  /** @internal */
  constructor(queues: PolicyCatalog<QueuePolicy>) {
    this.queues = queues;
  }

  /** Throws if no queue has this name. */
  get(name: string): QueueHandle {
    const policy = this.queues.get(name, 'QueueRegistry.get');
    return {
      enqueue: (...args) => policy.enqueue(args),
      job: (id) => policy.queue.job(id),
      stats: () => policy.queue.stats(),
    };
  }
}
