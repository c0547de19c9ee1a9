import type { QueueSettings } from '../backpressure.settings.js';
import type { DrainRate } from '../drain-rate.js';
import type { QueueEntry } from '../queue-entry.js';
import { LAST_STEP } from '../queue.js';

/** A recursive call may be waiting for its own caller, so that wait always has a limit. */
export const RECURSION_WAIT_MS = 10_000;
/** How much of its spare time a request may wait for the first of several calls. */
const FIRST_CALL_SHARE = 0.25;
const STEPS_REMEMBERED_FOR_MS = 10_000;

/** Says how long each entry may wait, by the queue's `maxWait` and by its call's deadline. */
export class WaitLimits {
  /** When a call at each step last came, which shows how many calls requests make here. */
  private readonly stepSeenAt = new Array<number>(LAST_STEP + 1).fill(-Infinity);

  constructor(
    public settings: QueueSettings,
    private readonly drainRate: DrainRate,
  ) {}

  arrived({ placement: { step }, arrivedAt }: QueueEntry): void {
    if (step !== undefined) this.stepSeenAt[step] = arrivedAt;
  }

  /** When the entry is turned away, if it still waits then. */
  endOf(entry: QueueEntry, now: number): number {
    return Math.min(this.endOfMaxWait(entry), this.lastUsefulStart(entry, now));
  }

  /** Whether a newcomer's deadline would pass before its wait and its run have. */
  isDoomed({ call, pool, placement, hasBegun }: QueueEntry): boolean {
    const { timeLeftMs } = call;
    if (timeLeftMs === Infinity || hasBegun) return false;
    // Tenants take turns, so the others' backlogs are not in its way.
    const ahead = this.settings.fairBy
      ? pool.room?.sizeOf(placement.tenant)
      : pool.room?.aheadOf(placement);
    return timeLeftMs < (1 + (ahead ?? 0) / pool.limit) * this.drainRate.usualRunMs;
  }

  /** A write is never refused for its deadline, so only a long line shows that time is running out. */
  isBehindStaleWrites({ call, line }: QueueEntry, now: number): boolean {
    if (!call.deadline || call.timeLeftMs < Infinity) return false;
    return now - (line?.first?.arrivedAt ?? now) > FIRST_CALL_SHARE * call.deadline.remainingMs;
  }

  private endOfMaxWait({ job, unattended, caller, hasBegun, arrivedAt }: QueueEntry): number {
    const { maxWaitMs, jobMaxWaitMs } = this.settings;
    if (caller?.hasSlot) return arrivedAt + (maxWaitMs ?? RECURSION_WAIT_MS);
    if (job && !hasBegun) return job.waitsSince + (jobMaxWaitMs ?? Infinity);
    return unattended ? Infinity : arrivedAt + (maxWaitMs ?? Infinity);
  }

  /** The run must fit before the call's deadline, and so must the further calls of its request. */
  private lastUsefulStart(
    { call, placement, arrivedAt, hasBegun }: QueueEntry,
    now: number,
  ): number {
    const dueAt = now + call.timeLeftMs;
    if (dueAt === Infinity || hasBegun) return Infinity;
    const { usualRunMs } = this.drainRate;
    // Until a call has ended, nothing says that this one would be too late.
    if (usualRunMs === 0) return Infinity;
    const calls = this.callsFrom(placement.step ?? 0, now);
    if (calls === 1) return dueAt - usualRunMs;
    // Few requests may make that many calls, so some time always counts as spare.
    const budgetMs = dueAt - arrivedAt;
    const spareMs = Math.max(budgetMs - calls * usualRunMs, budgetMs / (2 * calls));
    return Math.min(dueAt - usualRunMs, arrivedAt + FIRST_CALL_SHARE * spareMs);
  }

  /** For a request's first call here, how many such requests make in all. For any other, 1. */
  private callsFrom(step: number, now: number): number {
    const isRecent = (seenAt: number): boolean => now - seenAt < STEPS_REMEMBERED_FOR_MS;
    if (this.stepSeenAt.findIndex(isRecent) !== step) return 1;
    return this.stepSeenAt.filter(isRecent).length;
  }
}
