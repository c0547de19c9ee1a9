import type { Call } from '../../core/calls/call.js';
import { digest } from '../../core/digest.js';
import { OverloadedError, StoreUnavailableError, type ResilienceError } from '../../core/errors.js';
import type { ProtectedMethod } from '../../core/policy.js';
import { PRIORITIES } from '../../core/priority.js';
import type { Placement } from '../../policies/backpressure/queue.js';
import { RedisUnavailableError } from '../../redis/redis-unavailable.error.js';
import { hiddenFieldsIn, loadClassTransformer } from '../class-transformer.js';
import type { JobKeys } from '../queue.js';
import { BatchSender } from './batch-sender.js';
import type { QueueContext } from './bullmq-backend.js';
import { pack, toText, type Payload } from './envelope.js';
import { FULL, NOT_FAILED, type Admission, type JobTraits, type NewJob } from './job-store.js';

export interface JobRequest {
  readonly id: string;
  readonly method: ProtectedMethod;
  readonly call: Call;
  readonly placement: Placement;
  readonly keys?: JobKeys;
  /** The topic on which a caller awaits the result. */
  readonly replyTo?: string;
}

interface PendingJob extends NewJob {
  readonly isAwaited?: boolean;
  /** Set for a caller that cannot be told of a full queue, and so waits for room until this fires. */
  readonly patience?: AbortSignal | undefined;
  resolve(id: string): void;
  reject(error: unknown): void;
}

const MOST_HELD = 10_000;
const OFFERED_AT_ONCE = 64;
const OFFER_EVERY_MS = 100;
/** No workers get through this many jobs in this time, so a job behind them loses nothing by it. */
const [LONG_LINE, LINGER_MS] = [50, 2];

/** Turns calls into jobs, or refuses them. */
export class Producer {
  private readonly batches = new BatchSender<PendingJob>(async (jobs) => {
    for (const job of await this.send(jobs)) this.hold(job);
  }, LINGER_MS);
  /** Jobs that wait here for room in the queue, in order. */
  private readonly held: PendingJob[] = [];
  private offering: Promise<void> | undefined;
  private last: { placement: Placement; traits: JobTraits; json: string } | undefined;

  constructor(private readonly context: QueueContext) {}

  get busy(): boolean {
    return this.batches.busy || this.held.length > 0;
  }

  /** Resolves with the job's id once Redis has it. */
  add(request: JobRequest): Promise<string> {
    // A job may come before the queue has started, and must still name its hidden fields.
    const loading = loadClassTransformer();
    if (loading) return loading.then(() => this.add(request));
    return new Promise((resolve, reject) => {
      const { identity, settings, store } = this.context;
      const { id, call, replyTo } = request;
      this.checkOpen();
      const isAwaited = replyTo !== undefined;
      const maxWaitMs = isAwaited && !call.origin ? settings.maxWaitMs : settings.jobMaxWaitMs;
      const payload = this.payloadOf(request, maxWaitMs);
      const traits = this.traitsOf(request, maxWaitMs);
      // A job that waited for room in its own queue would hold a slot that has to make that room.
      const patience = call.origin && !call.holds?.find(identity, Object) ? call.signal : undefined;
      const job = { id, payload, traits, isAwaited, patience, resolve, reject };
      if (patience && this.held.length > 0) this.hold(job);
      else this.batches.add(job, payload.length, isAwaited && store.figures.depth >= LONG_LINE);
    });
  }

  /** Adds a failed job anew, as one that nobody awaits. Gives `false` if it is no longer failed. */
  async retry(id: string, [data, traits]: [payload: string, traits: string]): Promise<boolean> {
    this.checkOpen();
    const { v, json, seroval, context, hidden, trace } = Object(JSON.parse(data)) as Payload;
    const payload = JSON.stringify({ v, json, seroval, context, hidden, trace });
    const added = await new Promise<string>((resolve, reject) => {
      this.batches.add({ id, payload, traits, resolve, reject }, payload.length);
    });
    return added === id;
  }

  async close(): Promise<void> {
    await this.batches.flush();
    await this.offering;
  }

  private checkOpen(): void {
    const { phase, identity, store } = this.context;
    if (phase === 'closed') throw this.overloaded('shutting_down');
    if (!store.reachable) throw this.refused(new StoreUnavailableError(identity.publicName));
  }

  private payloadOf({ method, call, replyTo }: JobRequest, maxWaitMs: number | undefined): string {
    const { environment, backend } = this.context;
    const { jobContext } = environment.settings;
    const args = withoutSignal(call.args, method);
    const { v, json, seroval } = pack(args, `${method.name}: arguments`, true);
    const awaited = replyTo ? true : undefined;
    const within =
      awaited &&
      call.holds &&
      [...backend.queues].filter(([, { identity }]) => call.holds?.find(identity, Object));
    return toText({
      v,
      json,
      seroval,
      maxWaitMs,
      awaited,
      patient: call.origin && awaited,
      within: within?.map(([name]) => name),
      context: jobContext && pack(jobContext.capture(), 'jobContext.capture()', true),
      hidden: json === args ? undefined : hiddenFieldsIn(args),
      trace: environment.tracer?.capture(),
    });
  }

  private traitsOf(request: JobRequest, maxWaitMs: number | undefined): string {
    const { method, placement, replyTo, keys } = request;
    const { owner, idempotencyKey } = keys ?? {};
    const { last } = this;
    const isSame =
      last?.placement === placement &&
      last.traits.replyTo === replyTo &&
      last.traits.maxWaitMs === maxWaitMs &&
      last.traits.owner === owner &&
      last.traits.idempotencyKey === idempotencyKey;
    if (isSame) return last.json;
    const rank = PRIORITIES.indexOf(placement.priority) + 1;
    // A tenant's key may be a secret.
    const tenant = this.context.settings.fairBy && digest(placement.tenant);
    const traits = { name: method.name, rank, tenant, maxWaitMs, replyTo, owner, idempotencyKey };
    this.last = { placement, traits, json: JSON.stringify(traits) };
    return this.last.json;
  }

  /** Settles each job, but for those that did not fit and may wait, with which it resolves. */
  private async send(jobs: PendingJob[]): Promise<PendingJob[]> {
    const { identity, store } = this.context;
    let admissions: Admission[];
    try {
      // A caller that awaits a job learns of its loss. One that is given an id does not.
      admissions = await store.add(jobs, !jobs.every(({ isAwaited }) => isAwaited));
    } catch (cause) {
      // Only a reply that names an outage proves that nothing was stored.
      const mayExist = !(cause instanceof RedisUnavailableError) || cause.mayHaveRun;
      for (const job of jobs) {
        const id = mayExist ? job.id : undefined;
        const error = new StoreUnavailableError(identity.publicName, undefined, id);
        job.reject(this.refused(Object.assign(error, { cause })));
      }
      return [];
    }
    return jobs.filter((job, index) => {
      const admission = admissions[index];
      if (admission === FULL && job.patience) return true;
      if (admission === FULL) job.reject(this.overloaded('queue_full'));
      else if (admission === NOT_FAILED) job.resolve('');
      else job.resolve(typeof admission === 'string' ? admission : job.id);
      return false;
    });
  }

  private hold(job: PendingJob): void {
    if (this.held.length >= MOST_HELD) job.reject(this.overloaded('queue_full'));
    else if (this.held.push(job) === 1) this.offering ??= this.offerHeld();
  }

  private async offerHeld(): Promise<void> {
    const { held } = this;
    const { clock } = this.context.store.redis;
    for (let isFull = true; held.length > 0;) {
      if (isFull)
        await new Promise<void>((resolve) => clock.setTimer(resolve, OFFER_EVERY_MS, true));
      const first = held.slice(0, OFFERED_AT_ONCE);
      const wanted = first.filter((job) => this.isStillWanted(job));
      const left = wanted.length > 0 ? await this.send(wanted) : [];
      held.splice(0, first.length, ...left);
      isFull = left.length > 0;
    }
    this.offering = undefined;
  }

  private isStillWanted(job: PendingJob): boolean {
    const { phase, counts } = this.context;
    if (job.patience?.aborted) {
      counts.cancelled++;
      job.reject(job.patience.reason);
    } else if (phase === 'closed') job.reject(this.overloaded('shutting_down'));
    else return true;
    return false;
  }

  private overloaded(code: 'queue_full' | 'shutting_down'): ResilienceError {
    const { identity, store } = this.context;
    const retryAfterMs = code === 'queue_full' ? store.retryAfterMs : undefined;
    return this.refused(new OverloadedError(code, identity.publicName, retryAfterMs));
  }

  private refused(error: ResilienceError): ResilienceError {
    const { counts, environment, identity } = this.context;
    counts.refused++;
    environment.events.refused(identity.name, error.code);
    return error;
  }
}

/** The worker gives the method a signal of its own. */
function withoutSignal(args: unknown[], { signalIndex }: ProtectedMethod): unknown[] {
  if (signalIndex === undefined || signalIndex >= args.length) return args;
  return signalIndex === args.length - 1 ? args.slice(0, -1) : args.with(signalIndex, undefined);
}
