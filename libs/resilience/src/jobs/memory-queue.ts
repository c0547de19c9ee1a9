import { AsyncResource } from 'node:async_hooks';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Call, Invoke } from '../core/calls/call.js';
import { WITHDRAWN } from '../core/calls/cancellation.js';
import { completeWith, type Completion } from '../core/calls/completion.js';
import type { Environment } from '../core/environment.js';
import type { PolicyIdentity } from '../core/policy.js';
import type { TraceHeaders } from '../core/tracer.js';
import type { QueueSettings } from '../policies/backpressure/backpressure.settings.js';
import { QueueEntry, type EntryCompletion } from '../policies/backpressure/queue-entry.js';
import type { Placement, QueueCounts, QueueFigures } from '../policies/backpressure/queue.js';
import { Scheduler } from '../policies/backpressure/scheduler.js';
import { SharedScheduler } from '../policies/backpressure/shared-scheduler.js';
import { RedisStores } from '../redis/redis-stores.js';
import { JobResultStore, type JobRecord } from './job-result-store.js';
import { JobCall, putBackOf, reportJob, runJob } from './job-run.js';
import { newJobId, toJobError, type FailedJob } from './job.js';
import type { JobKeys, Queue, QueuedMethod, StoredJob } from './queue.js';

interface Work {
  readonly run: Invoke;
  readonly self: object;
  readonly args: unknown[];
  readonly placement: Placement;
  /** Every run is in the async context of the caller that the job came from. */
  readonly context: AsyncResource;
  readonly caller: TraceHeaders | undefined;
  putBacks: number;
  /** Settles when the queue has given the job a place, or refused it. */
  admission?: Promise<void>;
}

type Job = JobRecord<Work>;

/** A queue whose calls and jobs wait and run in this process. */
export class MemoryQueue implements Queue {
  readonly counts: QueueCounts;
  private readonly scheduler: Scheduler;
  private readonly jobs: JobResultStore<Work>;

  constructor(
    private readonly identity: PolicyIdentity,
    private settings: QueueSettings,
    private readonly environment: Environment,
  ) {
    const redis = settings.shared ? environment.service(RedisStores).redis : undefined;
    this.scheduler = redis
      ? new SharedScheduler(identity, settings, environment, redis)
      : new Scheduler(identity, settings, environment);
    this.counts = this.scheduler.counts;
    this.jobs = new JobResultStore(environment.clock, settings.keep);
  }

  get busy(): boolean {
    return this.scheduler.busy;
  }

  submit({ run, method }: QueuedMethod, call: Call, done: Completion, placement: Placement): void {
    // On a scheduled method, `maxDepth: 0` is how one says that ticks must not overlap or pile up.
    const skipsTicks = method.unattended?.origin === 'schedule' && this.settings.maxDepth === 0;
    const unattended = call.origin !== undefined && !skipsTicks;
    this.scheduler.admit(new QueueEntry(call, done, run, placement, unattended));
  }

  async enqueue(
    { run }: QueuedMethod,
    { self, args, origin }: Call,
    placement: Placement,
    keys: JobKeys,
  ): Promise<string> {
    const first = keys.idempotencyKey && this.jobs.byIdempotencyKey.get(keys.idempotencyKey);
    if (first) {
      await first.work?.admission;
      return first.id;
    }
    const context = new AsyncResource('BreakwaterJob');
    const caller = this.environment.tracer?.capture();
    const work: Work = { run, self, args, placement, context, caller, putBacks: 0 };
    const job = this.jobs.add(newJobId(), keys, work);
    await (work.admission = this.admit(job, work, origin !== undefined, () => {
      this.jobs.forget(job);
    }));
    return job.id;
  }

  job(id: string): Promise<StoredJob | undefined> {
    const job = this.jobs.byId.get(id);
    return Promise.resolve(
      job && { ...job.view, ...(job.keys.owner && { owner: job.keys.owner }) },
    );
  }

  failed(limit: number): Promise<FailedJob[]> {
    const failed: FailedJob[] = [];
    for (const { id, view, finishedAt = 0 } of this.jobs.latestFinished()) {
      if (view.state !== 'failed' || !view.error) continue;
      if (failed.push({ jobId: id, error: view.error, failedAt: finishedAt }) >= limit) break;
    }
    return Promise.resolve(failed);
  }

  async retry(id: string): Promise<boolean> {
    const job = this.jobs.byId.get(id);
    if (job?.view.state !== 'failed' || !job.work) return false;
    const { view, work } = job;
    this.jobs.reopen(job);
    job.view = { state: 'waiting' };
    work.putBacks = 0;
    await this.admit(job, work, false, () => {
      this.jobs.finish(job, view);
    });
    return true;
  }

  setPaused(paused: boolean): void {
    this.scheduler.setPaused(paused);
  }

  update(settings: QueueSettings): void {
    this.scheduler.update((this.settings = settings));
  }

  stats(): Promise<QueueFigures> {
    return Promise.resolve(this.scheduler.figures());
  }

  lastKnownStats(): QueueFigures {
    return this.scheduler.figures();
  }

  start(): Promise<void> {
    this.scheduler.start?.();
    return Promise.resolve();
  }

  drain(): Promise<void> {
    return this.scheduler.idle.wait();
  }

  async close(): Promise<void> {
    const running = [...this.jobs.byId.values()].filter(({ view }) => view.state === 'running');
    if (running.length > 0) {
      const ids = running.map(({ id }) => id).join(', ');
      const error = new Error(`Jobs still ran at shutdown, and may not have finished: ${ids}`);
      this.environment.events.failed(this.identity.name, error);
    }
    await this.scheduler.close();
  }

  private admit(job: Job, work: Work, unattended: boolean, undo: () => void): Promise<void> {
    return new Promise((resolve, reject) => {
      const entry = this.entryFor(job, work, unattended, () => {
        done.reject = fail;
        resolve();
      });
      const { done } = entry;
      const fail = done.reject.bind(done);
      done.reject = (refusal) => {
        undo();
        reject(refusal);
      };
      this.scheduler.admit(entry);
    });
  }

  /** One run of a job. */
  private entryFor(job: Job, work: Work, unattended: boolean, admitted: () => void): QueueEntry {
    const call = new JobCall(work.self, [...work.args]);
    const run: Invoke = (_call, ended) => {
      completeWith(ended, this.run(job, work, entry, call));
    };
    const done: EntryCompletion = {
      resolve: (result) => {
        this.jobs.finish(job, { state: 'completed', result });
      },
      reject: (error, eviction) => {
        if (error === WITHDRAWN) return;
        const state = !eviction ? 'failed' : eviction === 'queue_timeout' ? 'expired' : 'dropped';
        this.jobs.finish(job, { state, error: toJobError(error) });
        reportJob(this.environment, { policy: this.identity.name, jobId: job.id, state, error });
      },
    };
    const entry = new QueueEntry(call, done, run, work.placement, unattended, { admitted });
    entry.context = work.context;
    return entry;
  }

  private async run(job: Job, work: Work, entry: QueueEntry, call: JobCall): Promise<unknown> {
    job.view = { state: 'running' };
    // The 202 goes out first, and a backlog of CPU-bound jobs leaves room for requests.
    await nextTurn();
    const span = { queue: this.identity.name, id: job.id, caller: work.caller };
    try {
      return await runJob(this.environment, span, work.run, call);
    } catch (error) {
      const putBack = putBackOf(error, call, work.putBacks);
      if (!putBack) throw error;
      work.putBacks = putBack.putBacks;
      job.view = { state: 'waiting' };
      const next = this.entryFor(job, work, entry.unattended, () => undefined);
      this.scheduler.putBack(next, entry, putBack.delayMs);
      throw WITHDRAWN;
    }
  }
}
