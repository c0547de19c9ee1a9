import type { Call } from '../../../core/calls/call.js';

/** Requests that have had more calls answered than this rank alike. */
export const LAST_STEP = 7;
const REMEMBERED_FOR_MS = 10_000;

/** How far a call's request has got. Without a deadline, nothing says that it is in a hurry. */
export function stepOf({ deadline, progress }: Call): number | undefined {
  return deadline && Math.min(progress?.answered ?? 0, LAST_STEP);
}

/** Learns whether requests come back to a queue for further calls. */
export class RecentSteps {
  private readonly seenAt = new Array<number>(LAST_STEP + 1).fill(-Infinity);

  note(step: number, now: number): void {
    this.seenAt[step] = now;
  }

  /** For a request's first call here, how many such requests make in all. For any other, 1. */
  callsFrom(step: number, now: number): number {
    const isRecent = (seenAt: number): boolean => now - seenAt < REMEMBERED_FOR_MS;
    if (this.seenAt.findIndex(isRecent) !== step) return 1;
    return this.seenAt.slice(step).filter(isRecent).length;
  }
}
