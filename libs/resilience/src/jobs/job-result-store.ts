import type { Clock } from '../core/clock.js';
import { DeadlineList, type Deadline } from '../core/deadline-list.js';
import type { QueueSettings } from '../policies/backpressure/backpressure.settings.js';
import type { JobView } from './job.js';
import { LinkedList, type Linked } from '../core/linked-list.js';

interface FinishedJob extends Linked<FinishedJob> {
  readonly id: string;
  expiry?: Deadline<FinishedJob>;
}

/** The state of each accepted job. Finished ones are kept for a bounded time and number. */
export class JobBook {
  private readonly views = new Map<string, JobView>();
  private readonly finished = new LinkedList<FinishedJob>();
  private readonly expiries: DeadlineList<FinishedJob>;

  constructor(
    clock: Clock,
    private readonly keep: QueueSettings['keep'],
  ) {
    this.expiries = new DeadlineList(clock, keep.ageMs, (job) => {
      this.forget(job);
    });
  }

  get(id: string): JobView | undefined {
    const view = this.views.get(id);
    return view && { ...view };
  }

  update(id: string, state: 'waiting' | 'running'): void {
    this.views.set(id, { state });
  }

  finish(id: string, view: JobView): void {
    const job: FinishedJob = { id, previous: undefined, next: undefined };
    job.expiry = this.expiries.add(job);
    this.views.set(id, view);
    this.finished.push(job);
    const oldest = this.finished.first;
    if (oldest && this.finished.size > this.keep.count) this.forget(oldest);
  }

  private forget(job: FinishedJob): void {
    this.views.delete(job.id);
    this.finished.remove(job);
    if (job.expiry) this.expiries.remove(job.expiry);
  }
}
