import { performance } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Worker } from 'bullmq';
import type { Timer } from '../../core/clock.js';
import { ignore } from '../../core/promises.js';
import { newJobId } from '../job.js';
import type { AwaitingCallers } from './awaiting-callers.js';
import type { QueueContext } from './bullmq-backend.js';
import { nextJobIn } from './bullmq-internals.js';
import type { JobRunner, NextStep, TakenJob } from './job-runner.js';

const STORE_AGAIN_AFTER_MS = 200;
/** In a fleet, all workers hear of a job and one gets it. The others then hold back this long. */
const HOLD_BACK_MS = 20;

/** How BullMQ is told of a failed attempt. Its backoff strategy reads the pause from here. */
class FailedAttempt extends Error {
  constructor(
    reason: string,
    readonly delayMs: number,
  ) {
    super(reason);
  }
}

/**
 * This instance's worker for one queue. It fetches jobs by hand when told that there are some, so
 * it sends nothing while idle, and takes nothing once it has been told to stop.
 */
export class JobWorker {
  private readonly id = newJobId();
  /** Each is fetching, running or storing a job. */
  private inHand = 0;
  private readonly locked = new Map<TakenJob, string>();
  private worker: Promise<Worker> | undefined;
  /** Whether the fleet's concurrency and this worker's share of it are known. */
  private isBriefed = false;
  private isActive = false;
  /** Jobs that came while no slot was free. One that is about to end may have looked before. */
  private missed = 0;
  private holdBackUntil = 0;
  private retake: Timer | undefined;
  private renewal: Timer | undefined;
  private lastError: unknown;

  constructor(
    private readonly context: QueueContext,
    private readonly runner: JobRunner,
    private readonly callers: AwaitingCallers,
    private readonly isPaused: () => boolean,
  ) {}

  get busy(): boolean {
    const storing = this.inHand > 0 || this.runner.reporting;
    return this.runner.running || (storing && this.context.store.reachable);
  }

  /** Tells the fleet whether this worker takes jobs, and takes those of which no message came. */
  async upkeep(): Promise<void> {
    const { store, phase } = this.context;
    await store.upkeep(this.id, phase === 'serving' && !this.isPaused() ? 1 : 0);
    this.isBriefed = true;
    if (!this.takesJobs) return;
    // Those that are running may belong to a dead worker, which BullMQ's check finds.
    if (store.figures.running > 0) this.activate().catch(this.report);
    this.take(store.startable);
  }

  take(count: number): void {
    if (count <= 0 || !this.isBriefed || !this.takesJobs) return;
    const waitMs = this.holdBackUntil - performance.now();
    if (waitMs > 0) {
      this.retake ??= this.context.store.redis.clock.setTimer(() => {
        this.retake = undefined;
        this.take(count);
      }, waitMs);
      return;
    }
    const taken = Math.min(count, this.context.store.share - this.inHand);
    this.missed = count - Math.max(taken, 0);
    for (let left = taken; left > 0; left--) void this.fillSlot();
  }

  /** Stops BullMQ's check for stalled jobs, until there is work again. */
  rest(): void {
    if (this.isActive) this.worker?.then((worker) => worker.pause(true)).catch(this.report);
    this.isActive = this.isBriefed = false;
  }

  /** Hands the jobs that still run back to the queue. */
  async close(): Promise<void> {
    const giveUpAt = performance.now() + this.context.store.timeoutMs;
    this.runner.interrupt();
    const leaving = this.upkeep().catch(ignore);
    while (this.busy && performance.now() < giveUpAt) await sleep(5);
    this.locked.clear();
    await leaving;
  }

  /** While closing, only for callers in this process whom no other worker would serve. */
  private get takesJobs(): boolean {
    const { phase, store, backend } = this.context;
    if (phase === 'closed' || this.isPaused()) return false;
    if (phase === 'draining') return this.callers.size > 0 && store.workers === 0;
    return !backend.quarantine.isQuiet || this.callers.size > 0;
  }

  private get keepsSlot(): boolean {
    return this.takesJobs && this.inHand <= this.context.store.share;
  }

  private async fillSlot(): Promise<void> {
    const { store, backend } = this.context;
    const token = newJobId();
    this.inHand++;
    backend.quarantine.jobsInHand++;
    try {
      const worker = await this.activate();
      let job = await this.fetch(worker, token);
      if (!job && store.workers > 2) this.holdBackUntil = performance.now() + HOLD_BACK_MS;
      while (job) job = await this.process(worker, job, token);
    } catch (error) {
      this.missed = 0;
      this.report(error);
    }
    this.inHand--;
    backend.quarantine.jobsInHand--;
    this.take(this.missed);
  }

  private async fetch(worker: Worker, token: string): Promise<TakenJob | undefined> {
    return this.keepsSlot
      ? (worker.getNextJob(token, { block: false }) as Promise<TakenJob>)
      : undefined;
  }

  /** Resolves with the slot's next job. */
  private async process(
    worker: Worker,
    job: TakenJob,
    token: string,
  ): Promise<TakenJob | undefined> {
    this.locked.set(job, token);
    this.scheduleRenewal();
    try {
      const unwanted = this.context.phase !== 'serving' && !this.takesJobs;
      const step: NextStep = unwanted ? { kind: 'hand-back' } : await this.runner.run(job);
      // BullMQ looks for the next job in the step that ends this one.
      const looksOn = (step.kind === 'completed' || step.kind === 'failed') && this.keepsSlot;
      const next = await this.insisting(() => this.store(job, token, step, looksOn));
      this.runner.stored(job, step);
      if (!looksOn) return await this.fetch(worker, token);
      const { bullmq } = await this.context.backend.load();
      return nextJobIn(next, worker, bullmq.Job);
    } finally {
      this.locked.delete(job);
    }
  }

  private async store(
    job: TakenJob,
    token: string,
    step: NextStep,
    looksOn: boolean,
  ): Promise<unknown> {
    switch (step.kind) {
      case 'completed':
        return job.moveToCompleted(step.result, token, looksOn);
      case 'put-back':
        return job.moveToDelayed(Date.now() + step.delayMs, token);
      case 'hand-back':
        // A worker that goes on for its own callers would take the job again at once.
        return this.takesJobs ? job.moveToDelayed(Date.now() + 1000, token) : job.moveToWait(token);
      default: {
        const { bullmq } = await this.context.backend.load();
        const failure =
          step.kind === 'retry'
            ? new FailedAttempt(step.reason, step.delayMs)
            : new bullmq.UnrecoverableError(step.reason);
        failure.stack = (step.error as Error | undefined)?.stack;
        return job.moveToFailed(failure, token, looksOn);
      }
    }
  }

  /** An error of a failover, such as CLUSTERDOWN, passes. The lock lasts for `stallTimeout`. */
  private async insisting<T>(store: () => Promise<T>): Promise<T> {
    const giveUpAt = performance.now() + this.context.settings.stallTimeoutMs;
    for (;;) {
      try {
        return await store();
      } catch (error) {
        // A numeric code is the answer of BullMQ's script, such as a lost lock.
        const isFinal = typeof (error as { code?: unknown }).code === 'number';
        if (isFinal || this.context.phase === 'closed' || performance.now() > giveUpAt) throw error;
        await sleep(STORE_AGAIN_AFTER_MS, undefined, { ref: false });
      }
    }
  }

  private scheduleRenewal(): void {
    const { store, settings } = this.context;
    const renew = async (): Promise<void> => {
      const renewals = [...this.locked].map(([job, token]) =>
        job.extendLock(token, settings.stallTimeoutMs).catch(this.report),
      );
      await Promise.all(renewals);
      this.renewal = undefined;
      if (this.locked.size > 0) this.scheduleRenewal();
    };
    this.renewal ??= store.redis.clock.setTimer(() => void renew(), settings.stallTimeoutMs / 5);
  }

  private async activate(): Promise<Worker> {
    const wasActive = this.isActive;
    this.isActive = true;
    const worker = await (this.worker ??= this.open());
    if (!wasActive) {
      void worker.resume();
      worker.startStalledCheckTimer().catch(this.report);
    }
    return worker;
  }

  private async open(): Promise<Worker> {
    const { backend, store, settings } = this.context;
    const worker = await backend.openWorker(store.address.name, {
      lockDuration: settings.stallTimeoutMs,
      stalledInterval: Math.min(Math.ceil(settings.stallTimeoutMs / 2), 1000),
      // The runner decides when a job has lost too many workers.
      maxStalledCount: 1_000_000,
      settings: { backoffStrategy: (_made, _type, error) => (error as FailedAttempt).delayMs },
    });
    worker.on('stalled', () => {
      this.take(1);
    });
    return worker.on('error', this.report);
  }

  /** An outage has been reported already. ioredis's own error would hold the job's data. */
  private readonly report = (error: unknown): void => {
    const { environment, identity, store, phase } = this.context;
    if (!store.reachable || phase === 'closed' || error === this.lastError) return;
    this.lastError = error;
    environment.events.failed(identity.name, new Error((error as Error).message));
  };
}
