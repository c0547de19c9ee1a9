import { pauseAfter } from '../core/backoff.js';
import { Background, longestJobWaitMs } from '../core/calls/background.js';
import { Call } from '../core/calls/call.js';
import { currentContext } from '../core/calls/context.js';
import type { Environment } from '../core/environment.js';
import { isRefusal } from '../core/errors.js';
import { fieldsOf } from '../core/failures/error-fields.js';
import { retryAfterMs } from '../core/failures/retry-after.js';
import type { PolicyIdentity } from '../core/policy.js';
import type { TraceHeaders } from '../core/tracer.js';
import type { QueueSettings } from '../policies/backpressure/backpressure.settings.js';
import { hideExcluded } from './class-transformer.js';
import type { JobWaits } from './job-waits.js';
import type { QueuedMethod } from './queue.js';

const LONGEST_PROGRESS = 65_536;
/** A caller that waits for the result cannot sit out an outage. */
const SHORT_BACKOFF = { min: 100, max: 5000, step: 100 };

/** The job that is running, as `currentJob()` gives it. */
export interface CurrentJob {
  /** The same in every attempt. */
  readonly id: string;
  /** From 1. */
  readonly attempt: number;
  /**
   * Stores a JSON value of up to 64 kB, which `job(id)` shows as `progress`. The promise never
   * rejects, so it need not be awaited.
   */
  readonly progress: (value: unknown) => Promise<void>;
}

/**
 * The job inside which this code runs, or `undefined` outside any.
 *
 * @example
 * await currentJob()?.progress({ page, pages });
 */
export function currentJob(): CurrentJob | undefined {
  const job = currentContext()?.call?.background;
  return job instanceof JobRun ? job.current : undefined;
}

/** The queue that a job runs in, on either back end. */
export interface JobHost {
  readonly identity: PolicyIdentity;
  readonly environment: Environment;
  readonly settings: QueueSettings;
  readonly waits: JobWaits;
}

/** What a back end knows of the job that it is about to run. */
export interface JobToRun {
  /** As OpenTelemetry's `messaging.system`. */
  readonly system: string;
  readonly id: string;
  readonly attempt: number;
  readonly attempts: number;
  readonly isAwaited: boolean;
  readonly caller: TraceHeaders | undefined;
  saveProgress(value: unknown): Promise<void>;
}

/** A job that is to run again: `put-back` spends no attempt, and `retry` spends one. */
export interface Setback {
  readonly kind: 'put-back' | 'retry';
  readonly delayMs: number;
}

/** No caller's signal reaches it, and a stream's last value is its result. */
export function newJobCall({ method }: QueuedMethod, self: object, args: unknown[]): Call {
  const call = new Call(self, args);
  call.priority = method.priority;
  return call;
}

export function jobCancelledError(): Error {
  return new DOMException('The job was cancelled', 'AbortError');
}

/** One run of a job. Once its method has begun it keeps its slot, since it may hold a lock. */
export class JobRun extends Background {
  readonly current: CurrentJob;
  private hasEnded = false;

  constructor(
    private readonly host: JobHost,
    private readonly job: JobToRun,
    readonly call: Call,
  ) {
    // A job whose caller awaits it is never put back.
    const mayGoBack = (): boolean => !job.isAwaited && !this.hasEnded;
    super('job', () =>
      mayGoBack() ? longestJobWaitMs(call.hasRun, job.attempt < job.attempts) : Infinity,
    );
    this.current = { id: job.id, attempt: job.attempt, progress: this.progress.bind(this) };
    this.patience.follow(call);
    call.background = this;
  }

  /** Runs the job in a span of its own, and gives a result that is fit to be stored. */
  async run(method: (call: Call) => Promise<unknown>): Promise<unknown> {
    const { call, job } = this;
    const { environment, identity } = this.host;
    const { tracer } = environment;
    call.throwIfCancelled();
    const start = async (): Promise<unknown> => {
      call.trace = tracer?.current();
      return hideExcluded(await method(call));
    };
    const span = { system: job.system, queue: identity.name, id: job.id, caller: job.caller };
    try {
      return await (tracer ? tracer.runJob(span, start) : start());
    } finally {
      this.hasEnded = true;
      this.host.waits.count(this, -Infinity);
    }
  }

  override waitFor<Value>(wait: Promise<Value>, hurry: () => void): Promise<Value> {
    const { waits } = this.host;
    if (!this.hasEnded) waits.count(this, 1);
    return super.waitFor(wait, hurry).finally(waits.count.bind(waits, this, -1));
  }

  /** What becomes of the job after this run has thrown; `undefined` if that is its end. */
  setbackAfter(error: unknown): Setback | undefined {
    if (this.call.isCancelled) return undefined;
    const { attempt, attempts, isAwaited } = this.job;
    const { settings, waits } = this.host;
    const askedMs = retryAfterMs(error);
    const wasKeptFromRunning = isRefusal(error) && !this.call.hasRun;
    if (!isAwaited && (wasKeptFromRunning || asksToWait(error))) {
      return { kind: 'put-back', delayMs: waits.putBackMs(askedMs || 1000) };
    }
    if (attempt >= attempts || fieldsOf(error).name === 'UnrecoverableError') return undefined;
    if (isAwaited)
      return { kind: 'retry', delayMs: pauseAfter(SHORT_BACKOFF, attempt, error, this.report) };
    const backoffMs = pauseAfter(settings.backoff, attempt, error, this.report);
    return { kind: 'retry', delayMs: Math.max(backoffMs, askedMs) };
  }

  private progress(value: unknown): Promise<void> {
    const json = JSON.stringify(value) as string | undefined;
    if (json === undefined || json.length > LONGEST_PROGRESS) {
      throw new TypeError("A job's progress must be a JSON value of at most 64 kB");
    }
    if (this.hasEnded) return Promise.resolve();
    return this.job.saveProgress(JSON.parse(json)).catch(this.report);
  }

  private readonly report = (error: unknown): void => {
    this.host.environment.events.failed(this.host.identity.name, error);
  };
}

/** The errors by which a processor tells BullMQ that its job has not failed, but must wait. */
function asksToWait(error: unknown): boolean {
  const { name, message } = fieldsOf(error);
  return (
    message === 'bullmq:rateLimitExceeded' || name === 'DelayedError' || name === 'WaitingError'
  );
}
