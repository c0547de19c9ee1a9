import { newJobId } from '../job.js';
import type { AwaitingCallers } from './awaiting-callers.js';
import type { BullMqLink } from './bullmq-link.js';
import { createWorker, type CountingWorker } from './bullmq-worker.js';
import { ignoreFailure, type DurableContext } from './durable-context.js';
import { toText } from './envelope.js';
import type { JobRunner } from './job-runner.js';

/** Runs after the first that a job gets when its worker dies. */
const MOST_RERUNS = 2;
/** How long the fleet counts on a worker after its last sign of life. */
const PRESENT_MS = 3000;

function backoffMs(attemptsMade: number): number {
  const ceilingMs = Math.min(100 * 2 ** attemptsMade, 5000);
  return Math.round((ceilingMs * (1 + Math.random())) / 2);
}

/** This instance's worker for one queue. */
export class Consumer {
  private readonly id = newJobId();
  private worker: CountingWorker | undefined;
  private taking = true;
  private closed = false;

  constructor(
    private readonly context: DurableContext,
    private readonly link: BullMqLink,
    private readonly runner: JobRunner,
    private readonly callers: AwaitingCallers,
  ) {}

  get busy(): boolean {
    const storing = (this.worker?.jobsInHand ?? 0) > 0 || this.runner.reporting;
    return this.runner.running || (storing && this.context.store.reachable);
  }

  /** Otherwise the first worker would fill every slot and keep them, and the others stay idle. */
  private get share(): number {
    const { limits, workers } = this.context.store;
    return Math.ceil(limits.concurrency / Math.max(workers, 1));
  }

  async start(): Promise<void> {
    this.context.store.subscribe('cancel', (id) => {
      this.runner.cancel(id);
    });
    await this.upkeep().catch(ignoreFailure);
  }

  /** Tells the fleet whether this worker takes jobs. The first success starts it. */
  async upkeep(): Promise<void> {
    // BullMQ must find the fleet's concurrency in Redis before it takes a job.
    await this.context.store.upkeep(this.id, this.taking ? PRESENT_MS : 0);
    if (this.worker) this.worker.resize(this.share);
    else await this.startWorker();
  }

  takeJobs(taking: boolean): void {
    if (this.taking === taking || this.closed) return;
    this.taking = taking;
    void (taking ? this.worker?.resume() : this.worker?.pause(true));
    this.upkeep().catch(ignoreFailure);
  }

  /** Jobs still running lose their locks, and so run again elsewhere. */
  async close(): Promise<void> {
    this.takeJobs(false);
    this.closed = true;
    await Promise.all([this.worker?.close(true), this.runner.close()]);
  }

  private async startWorker(): Promise<void> {
    const { bullmq, connection } = await this.link.open();
    if (this.worker || !this.taking) return;
    const { store, settings, counts } = this.context;
    const worker = createWorker(bullmq, store.address.name, this.runner, {
      connection,
      prefix: store.address.prefix,
      concurrency: this.share,
      lockDuration: settings.stallTimeoutMs,
      lockRenewTime: Math.ceil(settings.stallTimeoutMs / 5),
      stalledInterval: Math.min(Math.ceil(settings.stallTimeoutMs / 2), 1000),
      maxStalledCount: MOST_RERUNS,
      runRetryDelay: 500,
      settings: { backoffStrategy: backoffMs },
    });
    this.worker = worker;
    worker.on('error', ignoreFailure);
    worker.on('completed', ({ id = '' }, result) => {
      this.runner.finished(id, 'completed');
      // A caller in this process need not wait for the message.
      if (this.callers.has(id)) this.callers.settle(id, ['completed', toText(result)]);
    });
    worker.on('failed', (job) => {
      if (job?.deferredFailure) counts.failed++;
      if (job?.id && job.finishedOn) this.runner.finished(job.id, 'failed');
    });
    // BullMQ never repeats a first connection that failed, so the next upkeep makes a new worker.
    worker.waitUntilReady().catch(async () => {
      this.worker = undefined;
      await worker.close(true);
    });
  }
}
