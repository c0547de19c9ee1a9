import type { Call, Invoke } from '../../core/calls/call.js';
import type { ProtectedMethod } from '../../core/policy.js';
import type { PriorityLevel } from '../../core/priority.js';
import type { JobView } from './job.js';

export interface QueueCounts {
  completed: number;
  failed: number;
  /** Calls turned away on arrival. */
  refused: number;
  dropped: number;
  /** Calls that waited too long and never ran. */
  expired: number;
  cancelled: number;
  timedOut: number;
}

/** `depth`, `running`, `deferred` and `oldestAgeMs` are fleet-wide for a durable queue. */
export interface QueueStats extends QueueCounts {
  name: string;
  durable: boolean;
  depth: number;
  running: number;
  deferred: number;
  oldestAgeMs: number;
  /** The present limit, which moves when adaptive. */
  concurrency: number;
  maxDepth: number;
}

/** A method that a queue protects. */
export interface QueuedMethod {
  readonly method: ProtectedMethod;
  /** The policies further in and the method itself, under the queue's run timeout. */
  readonly run: Invoke;
}

/** Where a call stands in line. */
export interface Placement {
  readonly priority: PriorityLevel;
  /** The `fairBy` key, of bounded length; empty when there is none. */
  readonly tenant: string;
}

/** One bounded queue with its workers: in this process, or on BullMQ. */
export interface Queue {
  /** This instance's totals. A call adds to exactly one of them. */
  readonly counts: QueueCounts;
  /** Whether this process has work that `drain` would wait for. */
  readonly busy: boolean;
  /** Called once for each method. Throws if the queue cannot serve it. */
  attach?(target: QueuedMethod): void;
  /** Settles as the call does. Like `enqueue`, it never throws. */
  submit(target: QueuedMethod, call: Call, placement: Placement): Promise<unknown>;
  /** Resolves with a job's id once it is accepted. The call's cancellation no longer reaches it. */
  enqueue(target: QueuedMethod, call: Call, placement: Placement): Promise<string>;
  job(id: string): Promise<JobView | undefined>;
  stats(): Promise<QueueStats>;
  /** Figures for probes and metrics, which cannot wait for a store. */
  lastKnownStats(): QueueStats;
  /** Connects. No job is taken yet. */
  start?(): Promise<void>;
  /** Called once the whole application is ready to run jobs. */
  startWorker?(): Promise<void>;
  /** Stops taking stored jobs and resolves when not `busy`. Calls are still admitted. Repeatable. */
  drain(): Promise<void>;
  /** Prompt. Callers still waiting get `shutting_down`, as does every later one. */
  close(): Promise<void>;
}
