import { AsyncResource } from 'node:async_hooks';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Call } from '../core/calls/call.js';
import type { Environment } from '../core/environment.js';
import { CircuitOpenError, type ResilienceError } from '../core/errors.js';
import type { PolicyIdentity } from '../core/policy.js';
import type { PriorityLevel } from '../core/priority.js';
import { deferred, ignore } from '../core/promises.js';
import type { TraceHeaders } from '../core/tracer.js';
import type { QueueSettings } from '../policies/backpressure/backpressure.settings.js';
import { abandonedWorkEnded, type QueueCounters } from '../policies/backpressure/outcome.js';
import { QueueEntry, type EntryJob } from '../policies/backpressure/queue-entry.js';
import type { Placement, QueueStats } from '../policies/backpressure/queue.js';
import { Scheduler } from '../policies/backpressure/scheduler.js';
import { SharedScheduler } from '../policies/backpressure/shared-scheduler.js';
import { RedisStores } from '../redis/redis-stores.js';
import { JobResultStore, type JobRecord } from './job-result-store.js';
import {
  jobCancelledError,
  JobRun,
  newJobCall,
  type JobHost,
  type JobToRun,
  type Setback,
} from './job-run.js';
import { JobWaits } from './job-waits.js';
import { mayRunAgain, newJobId, toJobError, type FailedJob } from './job.js';
import type { JobTerms, Queue, QueuedMethod, StoredJob } from './queue.js';

interface Work extends QueuedMethod {
  readonly self: object;
  readonly args: unknown[];
  readonly placement: Placement;
  /** Every run is in the async context of the caller that the job came from. */
  readonly context: AsyncResource;
  readonly caller: TraceHeaders | undefined;
  /** Its latest stay in the queue. */
  entry?: QueueEntry;
  /** Settles when the queue has given the job a place, or refused it. */
  admission?: Promise<void>;
  /** Set while a run that has timed out goes on. */
  overrun?: Promise<void> | undefined;
}

type Job = JobRecord<Work>;

/** A queue whose calls and jobs wait and run in this process. */
export class MemoryQueue implements Queue, JobHost {
  readonly counts: QueueCounters;
  readonly waits: JobWaits;
  private readonly scheduler: Scheduler;
  private readonly jobs: JobResultStore<Work>;

  constructor(
    readonly identity: PolicyIdentity,
    public settings: QueueSettings,
    readonly environment: Environment,
  ) {
    const redis = settings.shared ? environment.service(RedisStores).redis : undefined;
    this.scheduler = redis
      ? new SharedScheduler(identity, settings, environment, redis)
      : new Scheduler(identity, settings, environment);
    this.counts = this.scheduler.counts;
    const { clock, events } = environment;
    const slots = (): number => (settings.key ? Infinity : this.scheduler.concurrency);
    this.waits = new JobWaits(clock, slots, events.failed.bind(events, identity.name));
    this.jobs = new JobResultStore(clock, settings.keep, environment.settings.maxKeys);
  }

  get busy(): boolean {
    return this.scheduler.busy;
  }

  refusalAhead(priority: PriorityLevel): ResilienceError | undefined {
    return this.scheduler.refusalAhead(priority);
  }

  submit({ run, method }: QueuedMethod, call: Call, placement: Placement): Promise<unknown> {
    // On a scheduled method, `maxDepth: 0` is how one says that ticks must not overlap or pile up.
    const skipsTicks = method.unattended?.origin === 'schedule' && this.settings.maxDepth === 0;
    const unattended = call.patient !== undefined && !skipsTicks;
    const entry = new QueueEntry(call, method, placement, unattended);
    this.scheduler.admit(entry);
    return this.scheduler.run(entry, run);
  }

  async enqueue(
    target: QueuedMethod,
    { self, args, patient }: Call,
    placement: Placement,
    terms: JobTerms,
  ): Promise<string> {
    const unattended = patient !== undefined;
    const firstId = terms.idempotencyKey && this.jobs.idByKey.get(terms.idempotencyKey);
    if (firstId) {
      await this.runAgain(firstId, unattended);
      await this.jobs.byId.get(firstId)?.work?.admission;
      return firstId;
    }
    const context = new AsyncResource('BreakwaterJob');
    const caller = this.environment.tracer?.capture();
    const work: Work = { ...target, self, args, placement, context, caller };
    const job = this.jobs.add(newJobId(), terms, work);
    await (work.admission = this.admit(job, work, unattended, terms.delayMs, () => {
      this.jobs.forget(job);
    }));
    return job.id;
  }

  job(id: string): Promise<StoredJob | undefined> {
    const job = this.jobs.byId.get(id);
    if (!job) return Promise.resolve(undefined);
    const { nextRunAt, ...view } = job.view;
    const isDelayed = job.work?.entry?.awaits === 'time' && nextRunAt !== Infinity;
    return Promise.resolve({ ...view, ...(isDelayed && { nextRunAt }), owner: job.keys.owner });
  }

  cancel(id: string): Promise<boolean> {
    const job = this.jobs.byId.get(id);
    if (!job || job.finished) return Promise.resolve(false);
    const entry = job.work?.entry;
    this.jobs.finish(job, { state: 'cancelled' });
    entry?.call.cancel(jobCancelledError());
    return Promise.resolve(true);
  }

  failed(limit: number): Promise<FailedJob[]> {
    const failed: FailedJob[] = [];
    for (const { id, view, finished } of this.jobs.latestUncompleted()) {
      if (!view.error || !finished) continue;
      if (failed.push({ jobId: id, error: view.error, failedAt: finished.at }) >= limit) break;
    }
    return Promise.resolve(failed);
  }

  retry(id: string): Promise<boolean> {
    return this.runAgain(id, false);
  }

  setPaused(paused: boolean): void {
    this.scheduler.setPaused(paused);
  }

  update(settings: QueueSettings): void {
    this.scheduler.update((this.settings = settings));
  }

  stats(): Promise<QueueStats> {
    return Promise.resolve(this.lastKnownStats());
  }

  lastKnownStats(): QueueStats {
    return { ...this.scheduler.stats(), ...(this.waits.isHeldUp && { isHeldUp: true }) };
  }

  start(): void {
    this.scheduler.start?.();
  }

  drain(): void {
    this.scheduler.drain();
  }

  async stopWork(): Promise<void> {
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

  /** Gives `false` for a job that has not failed, expired or been dropped. */
  private async runAgain(id: string, unattended: boolean): Promise<boolean> {
    const job = this.jobs.byId.get(id);
    if (!job?.work || !mayRunAgain(job.view.state)) return false;
    const { view, work } = job;
    this.jobs.reopen(job);
    job.view = { state: 'waiting', attempts: 0 };
    const admit = (pastDepth: boolean) =>
      this.admit(job, work, pastDepth, 0, () => {
        job.view = view;
        this.jobs.finish(job, view);
      });
    // Two runs of one job never overlap. By the time that it may start, nobody can be told.
    if (work.overrun)
      work.overrun.then(() => (job.finished ? undefined : admit(true))).catch(ignore);
    else await (work.admission = admit(unattended));
    return true;
  }

  /** Resolves when the job has a slot or a place. It then goes on by itself. */
  private async admit(
    job: Job,
    work: Work,
    unattended: boolean,
    delayMs: number,
    undo: () => void,
  ): Promise<void> {
    const admission = deferred();
    let isAdmitted = false;
    const admitted = (): void => {
      isAdmitted = true;
      admission.resolve();
    };
    const waitsSince = this.environment.clock.now() + delayMs;
    const entry = this.nextEntry(job, work, unattended, delayMs, { waitsSince, admitted });
    try {
      this.scheduler.admit(entry, delayMs);
      // With shared slots, a refusal comes only after Redis has answered.
      const ended = (error: unknown): void => {
        if (isAdmitted) this.fail(job, entry, error);
        else admission.reject(error);
      };
      work.context.runInAsyncScope(() => this.follow(job, work, entry)).catch(ended);
      await admission.promise;
    } catch (refusal) {
      undo();
      throw refusal;
    }
  }

  private nextEntry(
    job: Job,
    work: Work,
    unattended: boolean,
    delayMs: number,
    entryJob: EntryJob,
  ): QueueEntry {
    const call = newJobCall(work, work.self, [...work.args]);
    job.view = {
      ...job.view,
      state: 'waiting',
      nextRunAt: this.environment.clock.date() + delayMs,
    };
    return (work.entry = new QueueEntry(call, work.method, work.placement, unattended, entryJob));
  }

  /** Takes one run of a job from its wait to its end. */
  private async follow(job: Job, work: Work, entry: QueueEntry): Promise<void> {
    const result = await this.scheduler.run(entry, () => this.run(job, work, entry));
    if (!job.finished) this.jobs.finish(job, { state: 'completed', result });
  }

  private async run(job: Job, work: Work, entry: QueueEntry): Promise<unknown> {
    const { call } = entry;
    job.view = { ...job.view, state: 'running', attempts: job.view.attempts + 1 };
    const run = new JobRun(this, this.describe(job, work), call);
    try {
      // The 202 goes out first, and a backlog of CPU-bound jobs leaves room for requests.
      await nextTurn();
      const result = await run.run(work.run);
      call.throwIfCancelled();
      return result;
    } catch (error) {
      const setback = run.setbackAfter(error);
      if (setback) await abandonedWorkEnded(call);
      if (setback && !job.finished) this.putBack(job, work, entry, setback, error);
      throw error;
    }
  }

  private describe(job: Job, { caller }: Work): JobToRun {
    return {
      system: 'breakwater',
      id: job.id,
      attempt: job.view.attempts,
      attempts: this.settings.attempts,
      isAwaited: false,
      caller,
      saveProgress: (progress) => {
        job.view.progress = progress;
        return Promise.resolve();
      },
    };
  }

  private putBack(
    job: Job,
    work: Work,
    running: QueueEntry,
    { kind, delayMs }: Setback,
    error: unknown,
  ): void {
    if (kind === 'put-back') job.view.attempts--;
    const waitsSince = running.call.hasRun ? Infinity : (running.job?.waitsSince ?? Infinity);
    const entryJob = {
      waitsSince,
      admitted: ignore,
      awaitsCircuit: error instanceof CircuitOpenError,
    };
    const entry = this.nextEntry(job, work, running.unattended, delayMs, entryJob);
    this.scheduler.putBack(entry, running, delayMs);
    // The next run must not inherit this one's context, or that would grow with each.
    work.context
      .runInAsyncScope(() => this.follow(job, work, entry))
      .catch(this.fail.bind(this, job, entry));
  }

  private fail(job: Job, { eviction, isPutBack, call }: QueueEntry, error: unknown): void {
    const { work } = job;
    if (isPutBack || job.finished || !work) return;
    const state = !eviction ? 'failed' : eviction === 'queue_timeout' ? 'expired' : 'dropped';
    if (call.abandoned)
      work.overrun = abandonedWorkEnded(call).then(() => (work.overrun = undefined));
    this.jobs.finish(job, { state, error: toJobError(error) });
    const { environment, identity } = this;
    environment.events.emit({ type: 'job', policy: identity.name, jobId: job.id, state, error });
  }
}
