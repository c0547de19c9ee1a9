import { AsyncResource } from 'node:async_hooks';
import { performance } from 'node:perf_hooks';
import { DrainRate } from '../../policies/backpressure/drain-rate.js';
import { JobCall, putBackMs } from '../job-run.js';
import { abandonedWorkEnded, outcomeOfError } from '../../policies/backpressure/outcome.js';
import type { QueuedMethod } from '../queue.js';
import { Batcher } from './batcher.js';
import { ignoreFailure, type DurableContext } from './durable-context.js';
import { toFailedReason, type Ending } from './ending.js';
import { FORMAT_VERSION, pack, toText, unpack, type Envelope, type Payload } from './envelope.js';
import type { News } from './job-store.js';

/** What is needed of a BullMQ job. */
export interface TakenJob {
  readonly id?: string;
  readonly data: Payload;
  readonly timestamp: number;
  readonly attemptsStarted: number;
  readonly attemptsMade: number;
  readonly opts: { readonly attempts?: number };
}

export type Verdict =
  | { kind: 'completed'; result: Envelope }
  | { kind: 'put-back'; delayMs: number }
  | { kind: 'failed' | 'retry'; reason: string; stack?: string };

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

/** Runs a job's method, and says what becomes of the job. */
export class JobRunner {
  private readonly calls = new Map<JobCall, string>();
  private readonly drainRate = new DrainRate();
  private readonly news = new Batcher<News>((news) => this.send(news));

  constructor(
    private readonly context: DurableContext,
    private readonly target: QueuedMethod,
    private readonly self: object,
  ) {}

  get running(): boolean {
    return this.calls.size > 0;
  }

  get reporting(): boolean {
    return this.news.busy;
  }

  /** Resolves when the slot is free. */
  async run(job: TakenJob): Promise<Verdict> {
    const { id = '', data } = job;
    this.news.add(['started', id, '']);
    if (data.v > FORMAT_VERSION) return { kind: 'put-back', delayMs: NEWER_FORMAT_DELAY_MS };
    if (this.isOverdue(job)) return this.expire();

    const call = new JobCall(this.self, []);
    const startedAt = performance.now();
    this.calls.set(call, id);
    const verdict = await this.attempt(job, call);
    if (call.abandoned) {
      this.answerEarly(id, verdict);
      await abandonedWorkEnded(call);
    }
    this.calls.delete(call);
    this.drainRate.record(performance.now() - startedAt);
    return verdict;
  }

  cancel(id: string): void {
    for (const [call, runningId] of this.calls) {
      if (runningId === id)
        call.cancellation.cancel(new DOMException('The caller cancelled the job', 'AbortError'));
    }
  }

  /** Called once BullMQ has stored the job's ending. */
  finished(id: string, state: Ending[0]): void {
    this.news.add([state, id, '']);
  }

  close(): Promise<void> {
    return this.news.flush();
  }

  private isOverdue({ data, timestamp, attemptsStarted }: TakenJob): boolean {
    if (data.maxWaitMs === undefined || attemptsStarted > 1) return false;
    return this.context.store.now() - timestamp >= data.maxWaitMs;
  }

  private expire(): Verdict {
    const { counts, events, identity } = this.context;
    counts.expired++;
    events.refused(identity.name, 'queue_timeout');
    return { kind: 'failed', reason: 'expired' };
  }

  private async attempt(job: TakenJob, call: JobCall): Promise<Verdict> {
    let value: unknown;
    try {
      for (const arg of argumentsOf(job.data)) call.args.push(arg);
      value = await inEmptyContext(() => this.target.run(call));
    } catch (error) {
      const { awaited } = job.data;
      const delayMs = awaited ? undefined : putBackMs(error);
      if (delayMs !== undefined) return { kind: 'put-back', delayMs };
      // A retry would have to wait for the abandoned work, and so would the caller.
      const isFinal = call.cancellation.cancelled || (awaited && call.abandoned !== undefined);
      const mayRetry = !isFinal && job.attemptsMade + 1 < (job.opts.attempts ?? 1);
      return this.fail(call, error, mayRetry ? 'retry' : 'failed');
    }
    return this.complete(call, value);
  }

  private complete(call: JobCall, value: unknown): Verdict {
    const place = `${this.target.method.name}: result`;
    try {
      const result = pack(value, place);
      toText(result);
      this.context.counts.completed++;
      return { kind: 'completed', result };
    } catch (error) {
      // The fault is the method's, whereas the error for arguments blames the client.
      const cause =
        error instanceof TypeError
          ? error
          : new RangeError(`${place}: ${(error as Error).message}`);
      return this.fail(call, cause, 'failed');
    }
  }

  private fail(call: JobCall, error: unknown, kind: 'failed' | 'retry'): Verdict {
    if (kind === 'failed') this.context.counts[outcomeOfError(call, error)]++;
    return { kind, reason: toFailedReason(error), stack: (error as Error | undefined)?.stack };
  }

  /** The job stays active while abandoned work goes on, but its answer does not wait for that. */
  private answerEarly(id: string, verdict: Verdict): void {
    if (verdict.kind === 'put-back' || verdict.kind === 'retry') return;
    const text = verdict.kind === 'completed' ? toText(verdict.result) : verdict.reason;
    this.news.add(['answered', id, `${verdict.kind} ${text}`], text.length);
  }

  private async send(news: News[]): Promise<void> {
    const { store } = this.context;
    const cancelled = await store.report(news, this.drainRate.meanRunMs).catch(ignoreFailure);
    for (const id of cancelled ?? []) this.cancel(id);
  }
}

function argumentsOf(data: Payload): unknown[] {
  const args = data.v === FORMAT_VERSION ? unpack(data) : undefined;
  if (Array.isArray(args)) return args;
  throw new TypeError('The job was not added by nestjs-breakwater: its data has no arguments');
}
