import { performance } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Job, Worker, WorkerOptions } from 'bullmq';
import type { BullMq } from './bullmq-link.js';
import type { Envelope, Payload } from './envelope.js';
import type { JobRunner } from './job-runner.js';

type PayloadJob = Job<Payload, Envelope>;

export interface CountingWorker extends Worker<Payload, Envelope> {
  /** Jobs being fetched, run or stored as finished. */
  readonly jobsInHand: number;
  resize(concurrency: number): void;
}

const PAUSE_AFTER_ERROR_MS = 200;
const LONGEST_BLOCK_SECONDS = 1;

/** A BullMQ worker that carries out the runner's verdicts. */
export function createWorker(
  bullmq: BullMq,
  name: string,
  runner: JobRunner,
  options: WorkerOptions,
): CountingWorker {
  const process = async (job: PayloadJob, token?: string): Promise<Envelope> => {
    const verdict = await runner.run(job);
    if (verdict.kind === 'completed') return verdict.result;
    if (verdict.kind === 'put-back') {
      // If this fails the lock lapses, and the job comes back all the same.
      await job.moveToDelayed(Date.now() + verdict.delayMs, token).catch(() => undefined);
      throw new bullmq.DelayedError();
    }
    const Failure = verdict.kind === 'retry' ? Error : bullmq.UnrecoverableError;
    throw Object.assign(new Failure(verdict.reason), { stack: verdict.stack });
  };

  class QueueWorker extends bullmq.Worker<Payload, Envelope> {
    jobsInHand = 0;

    resize(concurrency: number): void {
      const grows = concurrency > this.concurrency && !this.isPaused();
      this.concurrency = concurrency;
      if (!grows) return;
      // This makes BullMQ use the new slots now, and not only when a job ends.
      void this.pause(true);
      void this.resume();
    }

    override processJob(job: PayloadJob, token: string, fetchNext?: () => boolean) {
      return this.holding(super.processJob(job, token, fetchNext));
    }

    protected override async moveToActive(token: string, workerName?: string): Promise<PayloadJob> {
      // BullMQ would take one more job if it was paused while it waited for one.
      if (this.isPaused()) return undefined as unknown as PayloadJob;
      try {
        return await this.holding(super.moveToActive(token, workerName));
      } catch (error) {
        // It would also ask a full Redis again at once, for ever.
        await sleep(PAUSE_AFTER_ERROR_MS, undefined, { ref: false });
        throw error;
      }
    }

    /** The timer that watches a blocking wait outlives `close` when Redis is away. */
    protected override getBlockTimeout(blockUntil: number): number {
      return Math.min(super.getBlockTimeout(blockUntil), LONGEST_BLOCK_SECONDS);
    }

    protected override handleCompleted(
      result: Envelope,
      job: PayloadJob,
      token: string,
      fetchNext?: () => boolean,
    ) {
      return this.insisting(() => super.handleCompleted(result, job, token, fetchNext));
    }

    protected override handleFailed(
      error: Error,
      job: PayloadJob,
      token: string,
      fetchNext?: () => boolean,
    ) {
      return this.insisting(() => super.handleFailed(error, job, token, fetchNext));
    }

    /** BullMQ would take an error of a failover, such as CLUSTERDOWN, for the job's own. */
    private async insisting<T>(store: () => Promise<T>): Promise<T> {
      const giveUpAt = performance.now() + (this.opts.lockDuration ?? 0);
      for (;;) {
        try {
          return await store();
        } catch (error) {
          // A numeric code is the verdict of BullMQ's script, such as a lost lock.
          const isVerdict = typeof (error as { code?: unknown }).code === 'number';
          if (isVerdict || this.closing || performance.now() > giveUpAt) throw error;
          await sleep(PAUSE_AFTER_ERROR_MS, undefined, { ref: false });
        }
      }
    }

    private holding<T>(work: Promise<T>): Promise<T> {
      this.jobsInHand++;
      return work.finally(() => this.jobsInHand--);
    }
  }

  return new QueueWorker(name, process, options);
}
