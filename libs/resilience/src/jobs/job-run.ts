import { pauseAfter } from '../core/backoff.js';
import { Call, type CallJob, type Hold } from '../core/calls/call.js';
import { currentContext } from '../core/calls/context.js';
import type { Environment } from '../core/environment.js';
import { isRefusal, OverloadedError } from '../core/errors.js';
import { fieldsOf } from '../core/failures/error-fields.js';
import { retryAfterMs } from '../core/failures/retry-after.js';
import type { PolicyIdentity } from '../core/policy.js';
import type { TraceHeaders } from '../core/tracer.js';
import type { QueueSettings } from '../policies/backpressure/backpressure.settings.js';
import { QueueEntry } from '../policies/backpressure/queue-entry.js';
import { hideExcluded } from './class-transformer.js';
import { Lender, LONG_WAIT_MS, type JobWaits, type LendableSlot } from './job-waits.js';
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
  const job = currentContext()?.call?.job;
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
  /** Set only with `fairBy`. */
  readonly tenant: string | undefined;
  readonly isAwaited: boolean;
  readonly caller: TraceHeaders | undefined;
  readonly slot: LendableSlot;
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
  call.origin = 'job';
  call.priority = method.priority;
  return call;
}

export function jobCancelledError(): Error {
  return new DOMException('The job was cancelled', 'AbortError');
}

/**
 * One run of a job. A job that must wait gives up its slot. Before its method has begun, it goes
 * back to storage. After that it may have done work, so it waits in place and lends the slot.
 */
export class JobRun implements CallJob {
  readonly current: CurrentJob;
  private readonly lender: Lender;
  private readonly ownHolds: Hold | undefined;
  /** Set when it has been stopped, to wait in storage. */
  private goesBackWith: OverloadedError | undefined;
  private hasEnded = false;

  constructor(
    private readonly host: JobHost,
    private readonly job: JobToRun,
    readonly call: Call,
  ) {
    this.current = { id: job.id, attempt: job.attempt, progress: this.progress.bind(this) };
    this.lender = new Lender(host.waits, job.slot, job.tenant);
    this.ownHolds = call.holds;
    call.job = this;
  }

  get waitsInPlace(): boolean {
    return this.call.hasRun || this.job.isAwaited;
  }

  get isCancelled(): boolean {
    return this.call.signal.aborted && !this.goesBackWith;
  }

  /** Runs the job in a span of its own, and gives a result that is fit to be stored. */
  async run(method: (call: Call) => Promise<unknown>): Promise<unknown> {
    const { call, job } = this;
    const { environment, identity, waits } = this.host;
    const { tracer } = environment;
    const holdBackMs = this.waitsInPlace ? 0 : waits.holdBackMs(job.tenant);
    if (holdBackMs > 0) this.goBack(holdBackMs);
    call.signal.throwIfAborted();
    const start = async (): Promise<unknown> => {
      call.trace = tracer?.current();
      return hideExcluded(await method(call));
    };
    const span = { system: job.system, queue: identity.name, id: job.id, caller: job.caller };
    try {
      return await (tracer ? tracer.runJob(span, start) : start());
    } finally {
      this.hasEnded = true;
      this.lender.end();
    }
  }

  waitFor<Value>(call: Call, wait: Promise<Value>, expectedMs: number): Promise<Value> {
    if (this.hasEnded) return wait;
    if (!this.waitsInPlace && expectedMs >= LONG_WAIT_MS) {
      this.goBack(expectedMs);
      return wait;
    }
    // With `key`, it holds up only its own key.
    const keepsSlot = this.host.settings.key !== undefined || this.hasAnotherSlot(call);
    return keepsSlot ? wait : this.lender.waitFor(wait, expectedMs);
  }

  /** What becomes of the job after this run has thrown; `undefined` if that is its end. */
  setbackAfter(thrown: unknown): Setback | undefined {
    if (this.isCancelled) return undefined;
    const { attempt, attempts, isAwaited } = this.job;
    const { settings, waits } = this.host;
    const error = this.goesBackWith ?? thrown;
    const askedMs = retryAfterMs(error);
    const wasKeptFromRunning = isRefusal(error) && !this.call.hasRun;
    if (!isAwaited && (wasKeptFromRunning || asksToWait(error))) {
      return { kind: 'put-back', delayMs: waits.putBackMs(askedMs || LONG_WAIT_MS) };
    }
    if (attempt >= attempts || fieldsOf(error).name === 'UnrecoverableError') return undefined;
    if (isAwaited)
      return { kind: 'retry', delayMs: pauseAfter(SHORT_BACKOFF, attempt, error, this.report) };
    const backoffMs = pauseAfter(settings.backoff, attempt, error, this.report);
    return { kind: 'retry', delayMs: Math.max(backoffMs, askedMs) };
  }

  private goBack(waitMs: number): void {
    if (this.call.signal.aborted) return;
    this.goesBackWith = new OverloadedError('queue_timeout', this.host.identity.publicName, waitMs);
    this.call.controller.abort(this.goesBackWith);
  }

  /** The job that got this one's slot might wait for that other slot, and neither would go on. */
  private hasAnotherSlot(call: Call): boolean {
    for (let link = call.holds; link && link !== this.ownHolds; link = link.outer) {
      if (link.holder instanceof QueueEntry) return true;
    }
    return false;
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
