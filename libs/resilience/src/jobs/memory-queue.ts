import { setImmediate as nextTurn } from 'node:timers/promises';
import { Call } from '../core/calls/call.js';
import type { Environment } from '../core/environment.js';
import { isRefusal, rejectSoon } from '../core/errors.js';
import type { PolicyIdentity } from '../core/policy.js';
import type { QueueSettings } from '../policies/backpressure/backpressure.settings.js';
import { JobCall } from './job-run.js';
import { newJobId, toJobError } from './job.js';
import type { JobState, JobView } from './job.js';
import type { Queue, QueuedMethod } from './queue.js';
import type { Placement, QueueCounts, QueueFigures } from '../policies/backpressure/queue.js';
import { JobBook } from './job-result-store.js';
import { Scheduler } from '../policies/backpressure/memory/scheduler.js';
import { Ticket } from '../policies/backpressure/memory/ticket.js';

/** A queue whose calls wait and run in this process. */
export class MemoryQueue implements Queue {
  readonly counts: QueueCounts;
  private readonly scheduler: Scheduler;
  private readonly jobs: JobBook;

  constructor(
    private readonly identity: PolicyIdentity,
    private readonly settings: QueueSettings,
    private readonly context: Environment,
  ) {
    this.scheduler = new Scheduler(identity, settings, context);
    this.counts = this.scheduler.counts;
    this.jobs = new JobBook(context.clock, settings.keep);
  }

  get busy(): boolean {
    return this.scheduler.busy;
  }

  submit({ run }: QueuedMethod, call: Call, placement: Placement): Promise<unknown> {
    if (call.cancellation.cancelled) {
      this.counts.cancelled++;
      return Promise.reject(call.cancellation.reason);
    }
    const ticket = new Ticket(call, run, placement, false);
    const answer = new Promise((resolve, reject) => {
      ticket.resolve = resolve;
      ticket.reject = reject;
    });
    const refusal = this.scheduler.admit(ticket);
    return refusal ? rejectSoon(refusal) : answer;
  }

  enqueue(target: QueuedMethod, { self, args }: Call, placement: Placement): Promise<string> {
    const id = newJobId();
    const run = (): Promise<unknown> => this.runJob(id, target, ticket);
    const ticket = new Ticket(new Call(self, args), run, placement, true);
    ticket.resolve = (result) => {
      this.jobs.finish(id, { state: 'completed', result });
    };
    ticket.reject = (error) => {
      this.jobs.finish(id, { state: stateAfter(error), error: toJobError(error) });
    };
    const refusal = this.scheduler.admit(ticket);
    if (refusal) return rejectSoon(refusal);
    if (ticket.lane) this.jobs.update(id, 'waiting');
    return Promise.resolve(id);
  }

  job(id: string): Promise<JobView | undefined> {
    return Promise.resolve(this.jobs.get(id));
  }

  stats(): Promise<QueueFigures> {
    return Promise.resolve(this.lastKnownStats());
  }

  lastKnownStats(): QueueFigures {
    const { maxDepth, maxDeferred } = this.settings;
    const { waiting, slots } = this.scheduler;
    const now = this.context.clock.now();
    const oldestArrival = this.scheduler
      .longestWaiters()
      .reduce((oldest, { arrivedAt }) => Math.min(oldest, arrivedAt), now);
    // Deferred calls stand in the same line, behind the first `maxDepth`.
    const deferred = Math.min(Math.max(0, waiting - maxDepth), maxDeferred);
    return {
      name: this.identity.name,
      durable: false,
      depth: waiting - deferred,
      running: slots.running,
      deferred,
      oldestAgeMs: Math.round(now - oldestArrival),
      concurrency: slots.limit,
      maxDepth,
      ...this.counts,
    };
  }

  drain(): Promise<void> {
    return this.scheduler.idle.wait();
  }

  close(): Promise<void> {
    this.scheduler.close();
    return Promise.resolve();
  }

  private async runJob(id: string, { run }: QueuedMethod, ticket: Ticket): Promise<unknown> {
    const call = new JobCall(ticket.call.self, ticket.call.args);
    ticket.call = call;
    this.jobs.update(id, 'running');
    // The 202 goes out first, and a backlog of CPU-bound jobs leaves room for requests.
    await nextTurn();
    try {
      return await run(call);
    } catch (error) {
      if (isRefusal(error)) this.jobs.update(id, 'waiting');
      throw error;
    }
  }
}

/** A refusal from inside a job puts it back, so one that ends it is the queue's own. */
function stateAfter(error: unknown): JobState {
  if (!isRefusal(error)) return 'failed';
  return error.code === 'queue_timeout' ? 'expired' : 'dropped';
}
