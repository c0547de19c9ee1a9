import { setTimeout as sleep } from 'node:timers/promises';
import type { Job, Worker, WorkerOptions } from 'bullmq';
import type { BullMq } from './bullmq-link.js';
import type { Envelope, Payload } from './envelope.js';
import type { JobRunner } from './job-runner.js';

type PayloadJob = Job<Payload, Envelope>;

export interface CountingWorker extends Worker<Payload, Envelope> {
  /** Jobs being fetched, run or stored as finished. */
  readonly jobsInHand: number;
}

const PAUSE_AFTER_ERROR_MS = 200;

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

    private holding<T>(work: Promise<T>): Promise<T> {
      this.jobsInHand++;
      return work.finally(() => this.jobsInHand--);
    }
  }

  return new QueueWorker(name, process, options);
}
