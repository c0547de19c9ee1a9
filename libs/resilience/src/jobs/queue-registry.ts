import type { Numeric } from '../core/option-schemas.js';
import type { PolicyCatalog } from '../core/policy-catalog.js';
import type { QueueStats } from '../policies/backpressure/queue.js';
import type { AcceptedJob, FailedJob, JobView } from './job.js';
import type { QueuePolicy } from './queue-policy.js';

/** Who asks about a job, in a queue with the `owner` option. */
export interface AskedBy {
  owner: string | number | bigint | object;
}

/** One queue, as `QueueRegistry` gives it. */
export interface QueueHandle<Args extends unknown[] = unknown[]> {
  /** Accepts a call of the queue's method as a job, without waiting for it to run. */
  enqueue(...args: Args): Promise<AcceptedJob>;
  /**
   * `undefined` for an unknown id, another owner's job, and one that finished too long ago. A queue
   * with the `owner` option must be told who asks.
   */
  job(id: string, options?: AskedBy): Promise<JobView | undefined>;
  /**
   * A waiting job never runs, and a running one's signal fires, on any instance. Gives `false` if
   * the job has ended already, or `job(id, options)` would not find it.
   *
   * @example
   * await queues.get('exports').cancel(jobId, { owner: user.id });
   */
  cancel(id: string, options?: AskedBy): Promise<boolean>;
  /**
   * The jobs of all owners that failed, expired or were dropped, the latest first: 100 unless told,
   * and at most 1000.
   */
  failed(options?: { limit?: Numeric }): Promise<FailedJob[]>;
  /** Runs a job that `failed()` lists again, under its id. Gives `false` for any other. */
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

  /**
   * Throws if no queue has this name. Give the type of the queue's method to have the arguments of
   * `enqueue` checked.
   *
   * @example
   * const { jobId } = await queues.get<Exports['render']>('exports').enqueue(order);
   */
  get<Method extends (...args: never[]) => unknown = (...args: unknown[]) => unknown>(
    name: string,
  ): QueueHandle<Parameters<Method>> {
    const policy = this.queues.get(name, 'QueueRegistry.get');
    return {
      enqueue: (...args) => policy.enqueue(args),
      job: (id, options) => policy.job(id, options?.owner),
      cancel: (id, options) => policy.cancel(id, options?.owner),
      failed: (options) => policy.failed(options?.limit),
      retry: (id) => policy.retry(id),
      stats: () => policy.freshStats(),
    };
  }
}
