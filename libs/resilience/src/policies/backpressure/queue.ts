import type { PriorityLevel } from '../../core/priority.js';

/** This instance's totals. A call adds to exactly one of them. */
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

/** A queue's figures. Those of the calls that wait and run are the fleet's in a durable queue only. */
export interface QueueStats extends QueueCounts {
  name: string;
  /** Whether each of the last ten calls that ran on this instance failed, the oldest first. */
  lastCalls: boolean[];
  durable: boolean;
  shared: boolean;
  paused: boolean;
  depth: number;
  running: number;
  deferred: number;
  /** How many of the waiting jobs wait for their time. They count for no age and no stall. */
  delayed: number;
  oldestAgeMs: number;
  /** The present limit, which moves when adaptive. With `key` it is each key's; 0 for a function. */
  concurrency: number;
  maxDepth: number;
  /** How long calls have waited with none starting. A busy queue keeps this low; a stuck one not. */
  stalledMs: number;
  /** How long recent calls held their slots; 0 until one has ended. */
  meanRunMs: number;
  /** With `key`, how many keys have calls. `maxDepth` is then each key's, and `depth` their sum. */
  keys?: number;
  /** With shared slots, how often Redis failed to answer for them. */
  storeErrors?: number;
  /** Set while a durable queue's figures are the last that Redis gave before it went down. */
  stale?: boolean;
  /** @internal Set while jobs that wait inside their methods have long held all of the slots. */
  isHeldUp?: boolean;
}

/** Requests that have had more calls answered than this rank alike. */
export const LAST_STEP = 7;

/** Where a call stands in line. */
export interface Placement {
  readonly priority: PriorityLevel;
  /** Under a deadline, how many calls its request has had answered, up to `LAST_STEP`. */
  readonly step?: number | undefined;
  /** The `fairBy` key, of bounded length; empty when there is none. */
  readonly tenant: string;
  /** Whose slots it waits for, of bounded length. */
  readonly key?: string;
  /** What the `concurrency` function gave for that key. */
  readonly concurrency?: number | undefined;
}
