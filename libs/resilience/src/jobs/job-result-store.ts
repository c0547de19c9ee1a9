import type { Clock } from '../core/clock.js';
import { DeadlineList, type Deadline } from '../core/deadline-list.js';
import { LinkedList, type Linked } from '../core/linked-list.js';
import type { QueueSettings } from '../policies/backpressure/backpressure.settings.js';
import type { JobView } from './job.js';
import type { JobKeys } from './queue.js';

/** What is known of one job in memory. `Work` is what it takes to run it. */
export interface JobRecord<Work> extends Linked<JobRecord<Work>> {
  readonly id: string;
  readonly keys: JobKeys;
  view: JobView;
  /** Kept for as long as the job may run again. */
  work: Work | undefined;
  finishedAt?: number;
  expiry?: Deadline<JobRecord<Work>> | undefined;
}

/** A queue's accepted jobs. Finished ones are kept for a bounded time and number. */
export class JobResultStore<Work> {
  readonly byId = new Map<string, JobRecord<Work>>();
  readonly byIdempotencyKey = new Map<string, JobRecord<Work>>();
  private readonly finished = new LinkedList<JobRecord<Work>>();
  private readonly expiries: DeadlineList<JobRecord<Work>>;

  constructor(
    private readonly clock: Clock,
    private readonly keep: QueueSettings['keep'],
  ) {
    this.expiries = new DeadlineList(clock, keep.ageMs, (job) => {
      this.forget(job);
    });
  }

  add(id: string, keys: JobKeys, work: Work): JobRecord<Work> {
    const view: JobView = { state: 'waiting' };
    const job: JobRecord<Work> = { id, keys, view, work, previous: undefined, next: undefined };
    this.byId.set(id, job);
    if (keys.idempotencyKey) this.byIdempotencyKey.set(keys.idempotencyKey, job);
    return job;
  }

  finish(job: JobRecord<Work>, view: JobView): void {
    job.view = view;
    job.finishedAt = this.clock.date();
    job.expiry = this.expiries.add(job);
    if (view.state !== 'failed') job.work = undefined;
    this.finished.push(job);
    const oldest = this.finished.first;
    if (oldest && this.finished.size > this.keep.count) this.forget(oldest);
  }

  /** Makes a finished job one that is kept until it finishes again. */
  reopen(job: JobRecord<Work>): void {
    if (!job.expiry) return;
    this.finished.remove(job);
    this.expiries.remove(job.expiry);
    job.expiry = undefined;
  }

  forget(job: JobRecord<Work>): void {
    this.reopen(job);
    this.byId.delete(job.id);
    if (job.keys.idempotencyKey) this.byIdempotencyKey.delete(job.keys.idempotencyKey);
  }

  *latestFinished(): Iterable<JobRecord<Work>> {
    for (let job = this.finished.last; job; job = job.previous) yield job;
  }
}
