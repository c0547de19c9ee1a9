import { digest } from '../../core/digest.js';
import { OverloadedError, StoreUnavailableError, type ResilienceError } from '../../core/errors.js';
import type { ProtectedMethod } from '../../core/policy.js';
import { PRIORITIES } from '../../core/priority.js';
import { RedisUnavailableError } from '../../redis/redis-unavailable.error.js';
import type { Placement } from '../../policies/backpressure/queue.js';
import { Batcher } from './batcher.js';
import { retryAfterMs, type DurableContext } from './durable-context.js';
import { pack, toText } from './envelope.js';
import type { JobTraits, NewJob } from './job-store.js';
import type { LayoutCheck } from './layout-check.js';

export interface JobRequest {
  readonly id: string;
  readonly method: ProtectedMethod;
  readonly args: unknown[];
  readonly placement: Placement;
  /** The topic on which a caller awaits the result. */
  readonly replyTo?: string;
}

interface PendingJob extends NewJob {
  resolve(id: string): void;
  reject(error: unknown): void;
}

/** Turns calls into jobs, or refuses them. */
export class Producer {
  private readonly batcher = new Batcher<PendingJob>((jobs) => this.send(jobs));
  private closed = false;
  private last: { request: JobRequest; traits: string } | undefined;

  constructor(
    private readonly context: DurableContext,
    private readonly layout: LayoutCheck,
  ) {}

  get busy(): boolean {
    return this.batcher.busy;
  }

  /** Resolves with the job's id once Redis has it. */
  add(request: JobRequest): Promise<string> {
    return new Promise((resolve, reject) => {
      const { identity, store } = this.context;
      if (this.layout.mismatch) throw this.layout.mismatch;
      if (this.closed)
        throw this.refused(new OverloadedError('shutting_down', identity.publicName));
      if (!store.reachable) throw this.refused(new StoreUnavailableError(identity.publicName));
      const payload = this.payloadOf(request);
      const job = { id: request.id, payload, traits: this.traitsOf(request), resolve, reject };
      this.batcher.add(job, payload.length);
    });
  }

  close(): Promise<void> {
    this.closed = true;
    return this.batcher.flush();
  }

  private maxWaitOf({ replyTo }: JobRequest): number | undefined {
    const { maxWaitMs, jobMaxWaitMs } = this.context.settings;
    return replyTo ? maxWaitMs : jobMaxWaitMs;
  }

  private payloadOf(request: JobRequest): string {
    const { args, method, replyTo } = request;
    const { v, json, seroval } = pack(withoutSignal(args, method), `${method.name}: arguments`);
    const awaited = replyTo ? true : undefined;
    return toText({ v, json, seroval, maxWaitMs: this.maxWaitOf(request), awaited });
  }

  private traitsOf(request: JobRequest): string {
    const { method, placement, replyTo } = request;
    const { last } = this;
    if (last?.request.placement === placement && last.request.replyTo === replyTo)
      return last.traits;
    const traits: JobTraits = {
      name: method.name,
      rank: PRIORITIES.indexOf(placement.priority) + 1,
      // A tenant's key may be a secret.
      tenant: this.context.settings.fairBy && digest(placement.tenant),
      maxWaitMs: this.maxWaitOf(request),
      replyTo,
    };
    this.last = { request: { ...request, args: [] }, traits: JSON.stringify(traits) };
    return this.last.traits;
  }

  private async send(jobs: PendingJob[]): Promise<void> {
    const { identity, store } = this.context;
    try {
      const verdicts = await store.add(jobs);
      jobs.forEach((job, index) => {
        if (verdicts[index] === '1') job.resolve(job.id);
        else
          job.reject(
            this.refused(
              new OverloadedError('queue_full', identity.publicName, retryAfterMs(store)),
            ),
          );
      });
    } catch (error) {
      // Only a reply that names an outage proves that nothing was stored.
      const mayExist = !(error instanceof RedisUnavailableError) || error.mayHaveRun;
      for (const job of jobs) {
        const refusal = new StoreUnavailableError(
          identity.publicName,
          undefined,
          mayExist ? job.id : undefined,
        );
        refusal.cause = error;
        job.reject(this.refused(refusal));
      }
    }
  }

  private refused(error: ResilienceError): ResilienceError {
    const { counts, events, identity } = this.context;
    counts.refused++;
    events.refused(identity.name, error.code);
    return error;
  }
}

/** The worker gives the method a signal of its own. */
function withoutSignal(args: unknown[], { signalIndex }: ProtectedMethod): unknown[] {
  if (signalIndex === undefined || signalIndex >= args.length) return args;
  return signalIndex === args.length - 1 ? args.slice(0, -1) : args.with(signalIndex, undefined);
}
