import type { Call, Next } from '../core/calls/call.js';
import type { ProtectedMethod } from '../core/policy.js';
import type { QueueSettings } from '../policies/backpressure/backpressure.settings.js';
import type { Placement, QueueCounts, QueueFigures } from '../policies/backpressure/queue.js';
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

export interface StoredJob extends JobView {
  /** As it was given to `enqueue`. The policy compares it, and shows it to nobody. */
  owner?: string | undefined;
}

/** One bounded queue with its workers: in this process, or on BullMQ. */
export interface Queue {
  /** This instance's totals. A call adds to exactly one of them. */
  readonly counts: QueueCounts;
  /** Whether this process has work that `drain` would wait for. */
  readonly busy: boolean;
  /** Called once for each method. Throws if the queue cannot serve it. */
  attach?(target: QueuedMethod): void;
  /** Runs a call that is not cancelled, in its turn. */
  submit(target: QueuedMethod, call: Call, placement: Placement): Promise<unknown>;
  /**
   * Resolves with a job's id once it is accepted. The call's cancellation no longer reaches it.
   * While a job with the same `idempotencyKey` can be looked up, it gives that id and adds nothing.
   */
  enqueue(target: QueuedMethod, call: Call, placement: Placement, keys: JobKeys): Promise<string>;
  job(id: string): Promise<StoredJob | undefined>;
  /** Jobs in the state `failed`, the latest first. */
  failed(limit: number): Promise<FailedJob[]>;
  /** Queues a failed job again under its id, or gives `false`. Rejects if the queue is full. */
  retry(id: string): Promise<boolean>;
  /** A paused queue admits calls, and starts none on this instance. */
  setPaused(paused: boolean): void;
  /** Takes settings that differ only in the live options. */
  update(settings: QueueSettings): void;
  stats(): Promise<QueueFigures>;
  /** Figures for probes and metrics, which cannot wait for a store. */
  lastKnownStats(): QueueFigures;
  /** Connects. No job is taken yet. */
  start(): Promise<void>;
  /** Called once the whole application is ready to run jobs. */
  startWorker?(): Promise<void>;
  /** Stops taking stored jobs and resolves when not `busy`. Calls are still admitted. Repeatable. */
  drain(): Promise<void>;
  /** Prompt. Callers still waiting get `shutting_down`, as does every later one. */
  close(): Promise<void>;
}
