import type { QueueSettings } from '../backpressure.settings.js';
import type { DrainRate } from '../drain-rate.js';
import type { QueueEntry } from '../queue-entry.js';

/** A recursive call may be waiting for its own caller, so that wait always has a limit. */
export const RECURSION_WAIT_MS = 10_000;
/** In a line that keeps its order every call starts at its last moment, so that must leave some slack. */
const SLACK_IN_ORDER = 1.25;

/** Says how long each entry may wait, by the queue's `maxWait` and by its call's deadline. */
export class WaitLimits {
  constructor(
    public settings: QueueSettings,
    private readonly drainRate: DrainRate,
  ) {}

  /** When the entry is turned away, if it still waits then. */
  endOf(entry: QueueEntry, now: number): number {
    return Math.min(this.endOfMaxWait(entry), this.lastUsefulStart(entry, now));
  }

  /** Whether a newcomer's deadline would pass before its wait and its run have. */
  isDoomed({ call, pool, placement, hasBegun, isAdmitted }: QueueEntry): boolean {
    const { timeLeftMs } = call;
    if (timeLeftMs === Infinity || hasBegun || isAdmitted) return false;
    // Tenants take turns, so the others' backlogs are not in its way.
    const ahead = this.settings.fairBy
      ? pool.room?.sizeOf(placement.tenant)
      : pool.room?.aheadOf(placement);
    return timeLeftMs < (1 + (ahead ?? 0) / pool.limit) * this.drainRate.usualRunMs;
  }

  private endOfMaxWait({ job, unattended, caller, hasBegun, arrivedAt }: QueueEntry): number {
    const { maxWaitMs, jobMaxWaitMs } = this.settings;
    if (caller?.hasSlot) return arrivedAt + (maxWaitMs ?? RECURSION_WAIT_MS);
    if (job && !hasBegun) return job.waitsSince + (jobMaxWaitMs ?? Infinity);
    return unattended ? Infinity : arrivedAt + (maxWaitMs ?? Infinity);
  }

  /** The run must fit before the call's deadline. */
  private lastUsefulStart({ call, hasBegun, isAdmitted }: QueueEntry, now: number): number {
    const { usualRunMs } = this.drainRate;
    // Until a call has ended, nothing says that this one would be too late.
    if (usualRunMs === 0 || hasBegun) return Infinity;
    return now + call.timeLeftMs - usualRunMs * (isAdmitted ? SLACK_IN_ORDER : 1);
  }
}
