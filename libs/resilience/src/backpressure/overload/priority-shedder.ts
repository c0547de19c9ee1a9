import type { PriorityLevel } from '../../common/priority.js';

/** The mix of priorities is that of about this many recent requests. */
const REMEMBERED_REQUESTS = 200;

/** Sheds a given share of requests, evenly spaced, taking it from the lowest priorities first. */
export class PriorityShedder {
  private readonly seen = { low: 0, normal: 0, high: 0 };
  /** The fraction of a request that each priority has yet to give up. */
  private readonly owed = { low: 0, normal: 0, high: 0 };

  sheds(priority: Exclude<PriorityLevel, 'critical'>, share: number): boolean {
    const { seen, owed } = this;
    const kept = 1 - 1 / REMEMBERED_REQUESTS;
    seen.low *= kept;
    seen.normal *= kept;
    seen.high *= kept;
    seen[priority]++;
    if (share === 0) return false;

    const below = { low: 0, normal: seen.low, high: seen.low + seen.normal }[priority];
    const toShed = share * (seen.low + seen.normal + seen.high) - below;
    if (toShed <= 0) return false;
    owed[priority] += Math.min(toShed / seen[priority], 1);
    if (owed[priority] < 1) return false;
    owed[priority]--;
    return true;
  }
}
