import { AsyncResource } from 'node:async_hooks';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Call } from '../core/calls/call.js';
import type { Environment } from '../core/environment.js';
import type { PolicyIdentity } from '../core/policy.js';
import { deferred } from '../core/promises.js';
import type { TraceHeaders } from '../core/tracer.js';
import type { QueueSettings } from '../policies/backpressure/backpressure.settings.js';
import { QueueEntry } from '../policies/backpressure/queue-entry.js';
import type { Placement, QueueCounts, QueueFigures } from '../policies/backpressure/queue.js';
import { Scheduler } from '../policies/backpressure/scheduler.js';
import { SharedScheduler } from '../policies/backpressure/shared-scheduler.js';
import { RedisStores } from '../redis/redis-stores.js';
import { JobResultStore, type JobRecord } from './job-result-store.js';
import { JobCall, putBackOf, reportJob, runJob } from './job-run.js';
import { newJobId, toJobError, type FailedJob } from './job.js';
import type { JobKeys, Queue, QueuedMethod, StoredJob } from './queue.js';

interface Work extends QueuedMethod {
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

  async submit({ run, method }: QueuedMethod, call: Call, placement: Placement): Promise<unknown> {
    // On a scheduled method, `maxDepth: 0` is how one says that ticks must not overlap or pile up.
    const skipsTicks = method.unattended?.origin === 'schedule' && this.settings.maxDepth === 0;
    const unattended = call.origin !== undefined && !skipsTicks;
    const entry = new QueueEntry(call, method, placement, unattended);
    this.scheduler.admit(entry);
    return this.scheduler.run(entry, run);
  }

  async enqueue(
    target: QueuedMethod,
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
    const work: Work = { ...target, self, args, placement, context, caller, putBacks: 0 };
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
    // The jobs that were waiting report their end.
    await nextTurn();
  }

  /** Resolves when the job has a slot or a place. It then goes on by itself. */
  private async admit(job: Job, work: Work, unattended: boolean, undo: () => void): Promise<void> {
    const admission = deferred();
    let isAdmitted = false;
    const entry = entryFor(work, unattended, () => {
      isAdmitted = true;
      admission.resolve();
    });
    try {
      this.scheduler.admit(entry);
      const isRefused = (error: unknown): boolean => {
        admission.reject(error);
        return !isAdmitted;
      };
      void work.context.runInAsyncScope(() => this.follow(job, work, entry, isRefused));
      await admission.promise;
    } catch (refusal) {
      undo();
      throw refusal;
    }
  }

  /** Takes one run of a job from its wait to its end. */
  private async follow(
    job: Job,
    work: Work,
    entry: QueueEntry,
    isRefused?: (error: unknown) => boolean,
  ): Promise<void> {
    try {
      const result = await this.scheduler.run(entry, () => this.run(job, work, entry));
      this.jobs.finish(job, { state: 'completed', result });
    } catch (error) {
      const { eviction, isPutBack } = entry;
      if (isPutBack || isRefused?.(error)) return;
      const state = !eviction ? 'failed' : eviction === 'queue_timeout' ? 'expired' : 'dropped';
      this.jobs.finish(job, { state, error: toJobError(error) });
      reportJob(this.environment, { policy: this.identity.name, jobId: job.id, state, error });
    }
  }

  private async run(job: Job, work: Work, entry: QueueEntry): Promise<unknown> {
    job.view = { state: 'running' };
    // The 202 goes out first, and a backlog of CPU-bound jobs leaves room for requests.
    await nextTurn();
    const span = { queue: this.identity.name, id: job.id, caller: work.caller };
    try {
      return await runJob(this.environment, span, work.run, entry.call);
    } catch (error) {
      const putBack = putBackOf(error, entry.call, work.putBacks);
      if (!putBack) throw error;
      work.putBacks = putBack.putBacks;
      job.view = { state: 'waiting' };
      const next = entryFor(work, entry.unattended, () => undefined);
      this.scheduler.putBack(next, entry, putBack.delayMs);
      void this.follow(job, work, next);
      throw error;
    }
  }
}

function entryFor(work: Work, unattended: boolean, admitted: () => void): QueueEntry {
  const call = new JobCall(work.self, [...work.args]);
  return new QueueEntry(call, work.method, work.placement, unattended, { admitted });
}
