import type { Call, Next } from '../core/calls/call.js';
import type { LifecycleHooks } from '../core/environment.js';
import type { ResilienceError } from '../core/errors.js';
import type { ProtectedMethod } from '../core/policy.js';
import type { PriorityLevel } from '../core/priority.js';
import type { QueueSettings } from '../policies/backpressure/backpressure.settings.js';
import type { QueueCounters } from '../policies/backpressure/outcome.js';
import type { Placement, QueueStats } from '../policies/backpressure/queue.js';
import type { FailedJob, JobView } from './job.js';

/** A method that a queue protects. */
export interface QueuedMethod {
  readonly method: ProtectedMethod;
  /** The policies further in and the method itself, under the queue's run timeout. */
  readonly run: Next;
}

/** Digests, so that neither is ever stored in clear. */
export interface JobKeys {
  readonly owner: string | undefined;
  /** It covers the owner too. */
  readonly idempotencyKey: string | undefined;
}

/** What an accepted job has that an awaited call has not. */
export interface JobTerms extends JobKeys {
  readonly delayMs: number;
}

export interface StoredJob extends JobView {
  /** As it was given to `enqueue`. The policy compares it, and shows it to nobody. */
  owner?: string | undefined;
}

/** One bounded queue with its workers: in this process, or on BullMQ. */
export interface Queue extends LifecycleHooks {
  /** This instance's totals. A call adds to exactly one of them. */
  readonly counts: QueueCounters;
  /** Called once for each method. Throws if the queue cannot serve it. */
  attach?(target: QueuedMethod): void;
  /** The refusal that any call of this priority would get now, if that is known without a store. */
  refusalAhead?(priority: PriorityLevel): ResilienceError | undefined;
  /** Runs a call that is not cancelled, in its turn. */
  submit(target: QueuedMethod, call: Call, placement: Placement): Promise<unknown>;
  /**
   * Resolves with a job's id once it is accepted. The call's cancellation no longer reaches it.
   * Within `keep`, the same `idempotencyKey` gives the first job's id, and runs it again if it failed.
   */
  enqueue(target: QueuedMethod, call: Call, placement: Placement, terms: JobTerms): Promise<string>;
  job(id: string): Promise<StoredJob | undefined>;
  /** Gives `false` if no job with that id waits or runs. */
  cancel(id: string): Promise<boolean>;
  /** Jobs that failed, expired or were dropped, the latest first. */
  failed(limit: number): Promise<FailedJob[]>;
  /** Queues a failed job again under its id, or gives `false`. Rejects if the queue is full. */
  retry(id: string): Promise<boolean>;
  /** A paused queue admits calls, and starts none on this instance. */
  setPaused(paused: boolean): void;
  /** Takes settings that differ only in the live options. */
  update(settings: QueueSettings): void;
  stats(): Promise<QueueStats>;
  /** Figures for probes and metrics, which cannot wait for a store. */
  lastKnownStats(): QueueStats;
}
