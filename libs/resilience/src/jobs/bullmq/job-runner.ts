import { AsyncResource } from 'node:async_hooks';
import { performance } from 'node:perf_hooks';
import type { Job } from 'bullmq';
import { OverloadedError } from '../../core/errors.js';
import { DrainRate } from '../../policies/backpressure/drain-rate.js';
import { outcomeOfError } from '../../policies/backpressure/outcome.js';
import type { QueueCounts } from '../../policies/backpressure/queue.js';
import { hidingFields } from '../class-transformer.js';
import { JobCall, putBackOf, reportJob, runJob } from '../job-run.js';
import type { QueuedMethod } from '../queue.js';
import type { AwaitingCallers } from './awaiting-callers.js';
import { BatchSender } from './batch-sender.js';
import type { QueueContext } from './bullmq-backend.js';
import { FORMAT_VERSION, pack, toText, unpack, type Envelope, type Payload } from './envelope.js';
import { JobSlot } from './job-slot.js';
import { ignoreFailure, type WorkerEvent } from './job-store.js';
import { toFailedReason } from './stored-error.js';

export type TakenJob = Job<Payload, Envelope>;

interface Failure {
  readonly kind: 'failed' | 'retry';
  readonly error: unknown;
  /** The error as it is stored. */
  readonly reason: string;
  readonly count: keyof QueueCounts;
}

/** What becomes of a job that was taken. Going back to the queue spends no attempt. */
export type NextStep =
  | { readonly kind: 'completed'; readonly result: Envelope; readonly text: string }
  | { readonly kind: 'put-back'; readonly delayMs: number; readonly putBacks?: number }
  | { readonly kind: 'hand-back' }
  | Failure;

interface Run {
  readonly id: string;
  readonly call: JobCall;
  /** Known before the run ends if work goes on after its answer. */
  step?: NextStep;
  end(step: NextStep): void;
}

/** The lost workers after which a job runs alone, and after which it fails. */
const SUSPECT_AFTER = 2;
const FAIL_AFTER = 3;
const SUSPECTS_APART_MS = 250;
const REPORT_WITHIN_MS = 5;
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
  return { kind: 'failed', error, reason: toFailedReason(error), count };
}

/** Runs a job's method, says what becomes of the job, and tells the fleet. */
export class JobRunner {
  private readonly runs = new Set<Run>();
  private readonly drainRate = new DrainRate();
  private readonly events = new BatchSender<[WorkerEvent, unlessHeard?: () => void]>(
    (events) => this.send(events),
    REPORT_WITHIN_MS,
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
  run(job: TakenJob): NextStep | Promise<NextStep> {
    const { id = '', stalledCounter, deferredFailure } = job;
    const { backend, settings, identity } = this.context;
    this.reportSoon(['started', id, '']);
    const data = Object(job.data) as Payload;
    if (data.v > FORMAT_VERSION) return { kind: 'put-back', delayMs: NEWER_FORMAT_DELAY_MS };
    if (stalledCounter >= FAIL_AFTER || deferredFailure) {
      return failure(new Error(`The job stalled: its worker was lost ${stalledCounter} times`));
    }
    if (job.attemptsStarted === 1 && this.isOverdue(data, job.timestamp)) {
      const error = new OverloadedError('queue_timeout', identity.publicName);
      return { kind: 'failed', error, reason: 'expired', count: 'expired' };
    }
    const isSuspect = stalledCounter >= SUSPECT_AFTER;
    if (isSuspect && backend.quarantine.isOccupied) {
      return { kind: 'put-back', delayMs: SUSPECTS_APART_MS };
    }
    return new Promise((end, fail) => {
      const run = { id, call: new JobCall(this.self, []), end };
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
      counts.completed++;
      // A caller in this process need not wait for the message.
      if (this.callers.has(id)) this.reportSoon(['completed', id, 'told']);
      else this.events.add([['completed', id, '']]);
      this.callers.settle(id, ['completed', step.text]);
    } else if (step.kind === 'failed') {
      const { count, error } = step;
      const state = count === 'expired' ? count : 'failed';
      const report = (): void => {
        reportJob(environment, { policy: identity.name, jobId: id, state, error });
      };
      counts[count]++;
      if (count === 'expired') environment.events.refused(identity.name, 'queue_timeout');
      const mayBeHeard = (data as Payload | null)?.awaited;
      if (!mayBeHeard) report();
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
      run.call.controller.abort(reason);
    }
    this.runs.clear();
  }

  /** What nobody waits for goes with the next report, unless deferred jobs wait for a place. */
  private reportSoon(event: WorkerEvent): void {
    this.events.add([event], 0, this.context.store.figures.deferred === 0);
  }

  private cancel(id: string): void {
    for (const run of this.runs) {
      if (run.id !== id) continue;
      run.call.controller.abort(new DOMException('The caller cancelled the job', 'AbortError'));
    }
  }

  private isOverdue({ maxWaitMs }: Payload, addedAt: number): boolean {
    return maxWaitMs !== undefined && this.context.store.now() - addedAt >= maxWaitMs;
  }

  private async occupySlot(job: TakenJob, data: Payload, run: Run): Promise<NextStep> {
    if (run.step) return run.step;
    const { identity, backend } = this.context;
    const { call } = run;
    const startedAt = performance.now();
    const slots = [new JobSlot(identity, call)];
    for (const name of Array.isArray(data.within) ? data.within : []) {
      const outer = backend.queues.get(name);
      if (outer) slots.push(new JobSlot(outer.identity, call));
    }
    if (data.awaited && !data.patient) call.origin = undefined;
    const step = await inEmptyContext(() => this.invoke(run, data)).then(
      (value) => this.complete(value),
      (error: unknown) => this.stepAfter(error, job, data, call),
    );
    if (this.runs.has(run) && call.abandoned) this.answerEarly(run.id, (run.step = step));
    for (const slot of slots) await slot.release();
    this.drainRate.record(performance.now() - startedAt);
    return step;
  }

  private async invoke({ id, call }: Run, data: Payload): Promise<unknown> {
    const { environment, identity } = this.context;
    const args = data.v === FORMAT_VERSION ? unpack(data) : undefined;
    if (!Array.isArray(args)) {
      throw new TypeError('The job was not added by nestjs-breakwater: its data has no arguments');
    }
    for (const arg of args) call.args.push(arg);
    const job = { queue: identity.name, id, caller: data.trace };
    const run = () => runJob(environment, job, this.target.run, call);
    const { hidden } = data;
    const start = hidden ? () => hidingFields(hidden, args, run) : run;
    const { jobContext } = environment.settings;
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

  private stepAfter(error: unknown, job: TakenJob, data: Payload, call: JobCall): NextStep {
    const failed = failure(error, outcomeOfError(call, error));
    if (call.signal.aborted) return failed;
    // What the job needs may be closing too.
    const isClosing = this.context.phase !== 'serving';
    if (isClosing && !this.callers.has(job.id ?? '')) return { kind: 'hand-back' };
    const putBack = data.awaited ? undefined : putBackOf(error, call, data.putBacks ?? 0);
    if (putBack) return { kind: 'put-back', ...putBack };
    // A retry would have to wait for the abandoned work, and so would the caller.
    const isFinal =
      (data.awaited && call.abandoned) ?? job.attemptsMade + 1 >= (job.opts.attempts ?? 1);
    return isFinal ? failed : { ...failed, kind: 'retry' };
  }

  /** The job stays active while abandoned work goes on, but its answer does not wait for that. */
  private answerEarly(id: string, step: NextStep): void {
    if (step.kind !== 'completed' && step.kind !== 'failed') return;
    const text = step.kind === 'completed' ? step.text : step.reason;
    this.events.add([['answered', id, `${step.kind} ${text}`]], text.length);
  }

  private async send(batch: [WorkerEvent, unlessHeard?: () => void][]): Promise<void> {
    const events = batch.map(([event]) => event);
    const reply = await this.context.store
      .report(events, this.drainRate.meanRunMs)
      .catch(ignoreFailure);
    for (const id of reply?.[0] ?? []) this.cancel(id);
    for (const [[, id], unlessHeard] of batch) {
      if (unlessHeard && (reply?.[1].includes(id) ?? true)) unlessHeard();
    }
  }
}
