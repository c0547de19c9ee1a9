import { AsyncResource } from 'node:async_hooks';
import { performance } from 'node:perf_hooks';
import type { Job } from 'bullmq';
import type { Call } from '../../core/calls/call.js';
import { OverloadedError } from '../../core/errors.js';
import { ignore } from '../../core/promises.js';
import { DrainRate } from '../../policies/backpressure/drain-rate.js';
import { abandonedWorkEnded, outcomeOfError } from '../../policies/backpressure/outcome.js';
import type { QueueCounts } from '../../policies/backpressure/queue.js';
import { fieldHider } from '../class-transformer.js';
import { jobCancelledError, JobRun, newJobCall, type JobToRun } from '../job-run.js';
import type { QueuedMethod } from '../queue.js';
import type { AwaitingCallers } from './awaiting-callers.js';
import type { QueueContext } from './bullmq-backend.js';
import { FORMAT_VERSION, pack, toText, unpack, type Envelope, type Payload } from './envelope.js';
import { jobBatcher, weightOf } from './job-batcher.js';
import type { WorkerEvent } from './job-store.js';
import { toFailedReason } from './stored-error.js';

export type TakenJob = Job<Payload, Envelope>;

interface Failure {
  readonly kind: 'failed';
  readonly error: unknown;
  /** The error as it is stored. */
  readonly reason: string;
  readonly count: keyof QueueCounts;
}

/** What becomes of a job that was taken. Going back to the queue spends no attempt. */
export type NextStep =
  | { readonly kind: 'completed'; readonly result: Envelope; readonly text: string }
  | { readonly kind: 'put-back'; readonly delayMs: number }
  | { readonly kind: 'hand-back' }
  | (Omit<Failure, 'kind'> & { readonly kind: 'retry'; readonly delayMs: number })
  | Failure;

interface Run {
  readonly id: string;
  readonly call: Call;
  /** Known before the run ends if work goes on after its answer. */
  step?: NextStep;
  end(step: NextStep): void;
}

/** The lost workers after which a job runs alone, and after which it fails. */
const SUSPECT_AFTER = 2;
const FAIL_AFTER = 3;
const SUSPECTS_APART_MS = 250;
/** Long enough for the report to put the job in its key's line before BullMQ offers it again. */
const NO_KEY_SLOT_DELAY_MS = 100;
/** Long enough for a rolling deploy to bring a worker that knows the format. */
const NEWER_FORMAT_DELAY_MS = 5000;

/** Made on import, before any request or application has a context. */
const emptyContext = new AsyncResource('BreakwaterJobs');

/** Each run has a resource of its own, since `enterWith` writes to the current one. */
function inEmptyContext<T>(run: () => T): T {
  return emptyContext
    .runInAsyncScope(() => new AsyncResource('BreakwaterJob'))
    .runInAsyncScope(run);
}

function failure(error: unknown, count: Failure['count'] = 'failed'): Failure {
  const reason = count === 'cancelled' || count === 'expired' ? count : toFailedReason(error);
  return { kind: 'failed', error, reason, count };
}

/** Runs a job's method, says what becomes of the job, and tells the fleet. */
export class JobRunner {
  private readonly runs = new Set<Run>();
  private readonly drainRate = new DrainRate();
  private readonly events = jobBatcher<[WorkerEvent, unlessHeard?: () => void]>(
    this.send.bind(this),
  );

  constructor(
    private readonly context: QueueContext,
    private readonly target: QueuedMethod,
    private readonly self: object,
    private readonly callers: AwaitingCallers,
  ) {
    context.store.subscribe('cancel', (id) => {
      this.cancel(id);
    });
  }

  get running(): boolean {
    return this.runs.size > 0;
  }

  get reporting(): boolean {
    return this.events.busy;
  }

  /** Resolves when the slot is free. */
  async run(job: TakenJob): Promise<NextStep> {
    const { id = '', stalledCounter, deferredFailure } = job;
    const { backend, settings, store } = this.context;
    if (settings.key && !(await store.claimKeySlot(id).catch(ignore))) {
      return { kind: 'put-back', delayMs: NO_KEY_SLOT_DELAY_MS };
    }
    this.events.add([['started', id, '']]);
    const data = Object(job.data) as Payload;
    if (data.v > FORMAT_VERSION) return { kind: 'put-back', delayMs: NEWER_FORMAT_DELAY_MS };
    if (stalledCounter >= FAIL_AFTER || deferredFailure) {
      return failure(new Error(`The job stalled: its worker was lost ${stalledCounter} times`));
    }
    if (job.attemptsStarted === 1 && this.waitLeftMs(job, data) <= 0) return this.expiry();
    const isSuspect = stalledCounter >= SUSPECT_AFTER;
    if (isSuspect && backend.quarantine.isOccupied) {
      return { kind: 'put-back', delayMs: SUSPECTS_APART_MS };
    }
    return new Promise((end, fail) => {
      const run = { id, call: newJobCall(this.target, this.self, []), end };
      const start = () => this.occupySlot(job, data, run);
      this.runs.add(run);
      (isSuspect ? backend.quarantine.runAlone(settings.stallTimeoutMs, start) : start())
        .finally(() => this.runs.delete(run))
        .then(end, fail);
    });
  }

  /** Called once BullMQ has stored the step. */
  stored({ id = '', data }: TakenJob, step: NextStep): void {
    const { environment, identity, counts } = this.context;
    if (step.kind === 'completed') {
      counts.add('completed');
      // A caller in this process need not wait for the message.
      this.events.add([['completed', id, this.callers.has(id) ? 'told' : '']]);
      this.callers.settle(id, ['completed', step.text]);
    } else if (step.kind === 'failed') {
      const { count, error } = step;
      const state = count === 'expired' ? count : 'failed';
      const report = (): void => {
        environment.events.emit({ type: 'job', policy: identity.name, jobId: id, state, error });
      };
      counts.add(count);
      if (count === 'expired') environment.events.refused(identity.name, 'queue_timeout');
      const mayBeHeard = (data as Payload | null)?.awaited;
      if (!mayBeHeard && count !== 'cancelled') report();
      const unlessHeard = mayBeHeard && count !== 'cancelled' && !this.callers.has(id);
      this.events.add([['failed', id, ''], unlessHeard ? report : undefined]);
    } else {
      this.events.add([['returned', id, '']]);
    }
  }

  /** Gives up on every run, as the application closes. */
  interrupt(): void {
    const reason = new OverloadedError('shutting_down', this.context.identity.publicName);
    for (const run of this.runs) {
      run.end((run.step ??= { kind: 'hand-back' }));
      run.call.cancel(reason);
    }
    this.runs.clear();
  }

  private cancel(id: string): void {
    for (const run of this.runs) {
      if (run.id !== id) continue;
      run.call.cancel(jobCancelledError());
    }
  }

  private waitLeftMs({ timestamp }: TakenJob, { maxWaitMs = Infinity }: Payload): number {
    return timestamp + maxWaitMs - this.context.store.now();
  }

  private expiry(): Failure {
    const { publicName } = this.context.identity;
    return failure(new OverloadedError('queue_timeout', publicName), 'expired');
  }

  private async occupySlot(job: TakenJob, data: Payload, run: Run): Promise<NextStep> {
    if (run.step) return run.step;
    const { identity, backend } = this.context;
    const { id, call } = run;
    const startedAt = performance.now();
    const holds = [call.hold(identity, run)];
    for (const name of Array.isArray(data.within) ? data.within : []) {
      const outer = backend.queues.get(name);
      if (outer) holds.push(call.hold(outer.identity, run));
    }
    const jobRun = new JobRun(this.context, this.describe(job, data), call);
    if (data.awaited && !data.patient) jobRun.patience.cancel();
    const step = await inEmptyContext(() => this.invoke(jobRun, data)).then(
      (value) => this.complete(value),
      (error: unknown) => this.stepAfter(error, job, data, jobRun),
    );
    if (this.runs.has(run) && call.abandoned) this.answerEarly(id, (run.step = step));
    if (call.abandoned) await abandonedWorkEnded(call);
    for (const hold of holds) hold.release();
    // A run that was kept from its method says nothing about how long the work takes.
    if (call.hasRun) this.drainRate.record(performance.now() - startedAt);
    return step;
  }

  private describe(job: TakenJob, data: Payload): JobToRun {
    return {
      system: 'bullmq',
      id: job.id ?? '',
      attempt: job.attemptsMade + 1,
      attempts: job.opts.attempts ?? 1,
      isAwaited: data.awaited === true,
      caller: data.trace,
      saveProgress: (value) =>
        job.updateProgress(value as object).catch((error: unknown) => {
          // ioredis's own error would hold the value.
          throw new Error((error as Error).message);
        }),
    };
  }

  private async invoke(jobRun: JobRun, data: Payload): Promise<unknown> {
    const args = data.v === FORMAT_VERSION ? unpack(data) : undefined;
    if (!Array.isArray(args)) {
      throw new TypeError('The job was not added by nestjs-breakwater: its data has no arguments');
    }
    for (const arg of args) jobRun.call.args.push(arg);
    const hideFields = fieldHider(args, data);
    const start = () =>
      jobRun.run(async (call) => {
        const result = await this.target.run(call);
        // An accepted job that was cancelled stays so, though its method did not notice.
        if (!data.awaited) call.throwIfCancelled();
        hideFields();
        return result;
      });
    const { jobContext } = this.context.environment.settings;
    return jobContext && data.context ? jobContext.restore(unpack(data.context), start) : start();
  }

  private complete(value: unknown): NextStep {
    const place = `${this.target.method.name}: result`;
    try {
      const result = pack(value, place);
      return { kind: 'completed', result, text: toText(result) };
    } catch (error) {
      // The fault is the method's, whereas the error for arguments blames the client.
      if (error instanceof TypeError) return failure(error);
      return failure(new RangeError(`${place}: ${(error as Error).message}`));
    }
  }

  private stepAfter(error: unknown, job: TakenJob, data: Payload, jobRun: JobRun): NextStep {
    const { call } = jobRun;
    if (call.isCancelled) return failure(error, 'cancelled');
    // What the job needs may be closing too.
    const isClosing = this.context.phase !== 'serving';
    if (isClosing && !this.callers.has(job.id ?? '')) return { kind: 'hand-back' };
    // A retry would have to wait for the abandoned work, and so would the caller.
    const setback = data.awaited && call.abandoned ? undefined : jobRun.setbackAfter(error);
    if (setback?.kind !== 'put-back') {
      const failed = failure(error, outcomeOfError(call, error));
      // With no pause at all, BullMQ would put it in line by itself, out of its tenant's turn.
      return setback ? { ...failed, kind: 'retry', delayMs: Math.max(setback.delayMs, 1) } : failed;
    }
    const hasRun = call.hasRun || job.attemptsMade > 0;
    const waitLeftMs = hasRun ? Infinity : this.waitLeftMs(job, data);
    if (waitLeftMs <= 0) return this.expiry();
    return { kind: 'put-back', delayMs: Math.min(setback.delayMs, waitLeftMs) };
  }

  /** The job stays active while abandoned work goes on, but its answer does not wait for that. */
  private answerEarly(id: string, step: NextStep): void {
    if (step.kind !== 'completed' && step.kind !== 'failed') return;
    const text = step.kind === 'completed' ? step.text : step.reason;
    this.events.add([['answered', id, `${step.kind} ${text}`]], weightOf(text.length));
  }

  private async send(batch: [WorkerEvent, unlessHeard?: () => void][]): Promise<void> {
    const events = batch.map(([event]) => event);
    const reply = await this.context.store.report(events, this.drainRate.meanRunMs).catch(ignore);
    for (const id of reply?.[0] ?? []) this.cancel(id);
    for (const [[, id], unlessHeard] of batch) {
      if (unlessHeard && (reply?.[1].includes(id) ?? true)) unlessHeard();
    }
  }
}
