import type { Numeric } from '../core/option-schemas.js';
import type { PolicyCatalog } from '../core/policy-catalog.js';
import type { QueueStats } from '../policies/backpressure/queue.js';
import type { AcceptedJob, FailedJob, JobView } from './job.js';
import type { QueuePolicy } from './queue-policy.js';

/** One queue, as `QueueRegistry` gives it. */
export interface QueueHandle {
  /** Accepts a call of the queue's method as a job, without waiting for it to run. */
  enqueue(...args: unknown[]): Promise<AcceptedJob>;
  /**
   * `undefined` for an unknown id, another owner's job, and one that finished too long ago. A queue
   * with the `owner` option must be told who asks.
   */
  job(
    id: string,
    options?: { owner: string | number | bigint | object },
  ): Promise<JobView | undefined>;
  /** The failed jobs of all owners, the latest first: 100 unless told, and at most 1000. */
  failed(options?: { limit?: Numeric }): Promise<FailedJob[]>;
  /** Runs a failed job again under its id. Gives `false` if no failed job has that id. */
  retry(id: string): Promise<boolean>;
  /** The queue's present figures, and this instance's totals. */
  stats(): Promise<QueueStats>;
}

/**
 * Finds the application's queues by name. Inject it.
 *
 * @example
 * const { jobId } = await queues.get('exports').enqueue(order);
 * const job = await queues.get('exports').job(jobId);
 */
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
      job: (id, options) => policy.job(id, options?.owner),
      failed: (options) => policy.failed(options?.limit),
      retry: (id) => policy.retry(id),
      stats: () => policy.freshStats(),
    };
  }
}
