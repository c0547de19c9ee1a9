import type { Clock } from '../core/clock.js';
import { LinkedList, type Linked } from '../core/linked-list.js';
import { Timetable } from '../core/timetable.js';
import type { QueueSettings } from '../policies/backpressure/backpressure.settings.js';
import { mayRunAgain, type JobView } from './job.js';
import type { JobKeys } from './queue.js';

/** What is known of one job in memory. `Work` is what it takes to run it. */
export interface JobRecord<Work> extends Linked<JobRecord<Work>> {
  readonly id: string;
  readonly keys: JobKeys;
  view: JobView;
  /** Kept for as long as the job may run again. */
  work: Work | undefined;
  finished?: { readonly at: number; readonly list: LinkedList<JobRecord<Work>> } | undefined;
}

/**
 * A queue's accepted jobs. Finished ones are kept for a bounded time and number, the completed
 * apart from the others. An idempotency key lasts for that time, whatever the number.
 */
export class JobResultStore<Work> {
  readonly byId = new Map<string, JobRecord<Work>>();
  readonly idByKey = new Map<string, string>();
  private readonly completed = new LinkedList<JobRecord<Work>>();
  private readonly uncompleted = new LinkedList<JobRecord<Work>>();
  private readonly jobExpiries: Timetable<JobRecord<Work>>;
  /** The keys that have outlived their jobs. */
  private readonly keyExpiries: Timetable<string>;

  constructor(
    private readonly clock: Clock,
    private readonly keep: QueueSettings['keep'],
    private readonly maxKeys: number,
  ) {
    this.jobExpiries = new Timetable(clock, this.forget.bind(this));
    this.keyExpiries = new Timetable(clock, (key) => this.idByKey.delete(key));
  }

  add(id: string, keys: JobKeys, work: Work): JobRecord<Work> {
    const view: JobView = { state: 'waiting', attempts: 0 };
    const job: JobRecord<Work> = { id, keys, view, work, previous: undefined, next: undefined };
    this.byId.set(id, job);
    if (keys.idempotencyKey) this.idByKey.set(keys.idempotencyKey, id);
    return job;
  }

  finish(job: JobRecord<Work>, ending: Omit<JobView, 'attempts'>): void {
    const { attempts, progress } = job.view;
    const list = ending.state === 'completed' ? this.completed : this.uncompleted;
    job.view = { attempts, ...(progress !== undefined && { progress }), ...ending };
    job.finished = { at: this.clock.date(), list };
    if (!mayRunAgain(ending.state)) job.work = undefined;
    this.jobExpiries.set(job, this.clock.now() + this.keep.ageMs);
    list.push(job);
    if (list.first && list.size > this.keep.count) this.pushOut(list.first);
  }

  /** Makes a finished job one that is kept until it finishes again. */
  reopen(job: JobRecord<Work>): void {
    job.finished?.list.remove(job);
    job.finished = undefined;
    this.jobExpiries.delete(job);
  }

  forget(job: JobRecord<Work>): void {
    this.reopen(job);
    this.byId.delete(job.id);
    if (job.keys.idempotencyKey) this.idByKey.delete(job.keys.idempotencyKey);
  }

  *latestUncompleted(): Iterable<JobRecord<Work>> {
    for (let job = this.uncompleted.last; job; job = job.previous) yield job;
  }

  /** A job that could run again takes its key with it, so that sending it again makes a new one. */
  private pushOut(job: JobRecord<Work>): void {
    const { clock, keyExpiries } = this;
    const ageMs = clock.date() - (job.finished?.at ?? 0);
    const key = job.keys.idempotencyKey;
    this.forget(job);
    if (!key || mayRunAgain(job.view.state) || keyExpiries.size >= this.maxKeys) return;
    this.idByKey.set(key, job.id);
    keyExpiries.set(key, clock.now() + this.keep.ageMs - ageMs);
  }
}
