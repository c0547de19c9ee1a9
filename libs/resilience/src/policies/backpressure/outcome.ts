import type { Call } from '../../core/calls/call.js';
import { CallTimeoutError } from '../../core/errors.js';
import { LastCalls } from '../../core/last-calls.js';
import type { QueueCounts, QueueStats } from './queue.js';

export type RunOutcome = 'completed' | 'failed' | 'timedOut' | 'cancelled';

/** How a queue's calls have ended on this instance. */
export class QueueCounters {
  private readonly lastCalls = new LastCalls();
  readonly totals: QueueCounts = {
    completed: 0,
    failed: 0,
    refused: 0,
    dropped: 0,
    expired: 0,
    cancelled: 0,
    timedOut: 0,
  };

  add(ending: keyof QueueCounts): void {
    this.totals[ending]++;
    const hasFailed = ending === 'failed' || ending === 'timedOut';
    if (hasFailed || ending === 'completed') this.lastCalls.record(hasFailed);
  }

  snapshot(): QueueCounts & Pick<QueueStats, 'lastCalls'> {
    return { ...this.totals, lastCalls: this.lastCalls.list() };
  }
}

/** Which count a run that rejected adds to. */
export function outcomeOfError(call: Call, error: unknown): RunOutcome {
  if (error instanceof CallTimeoutError) return 'timedOut';
  return call.isCancelled ? 'cancelled' : 'failed';
}

/** Resolves once the work that policies gave up on has ended, which is when a slot is free. */
export async function abandonedWorkEnded(call: Call): Promise<void> {
  // The list can grow meanwhile, when a policy further in gives up later. The iterator sees that.
  for (const work of call.abandoned ?? []) await work;
}
