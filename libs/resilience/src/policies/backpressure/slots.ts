import { setImmediate } from 'node:timers';
import { WITHDRAWN } from '../../core/calls/cancellation.js';
import type { Clock } from '../../core/clock.js';
import { isRefusal } from '../../core/errors.js';
import { LinkedList } from '../../core/linked-list.js';
import type { AdaptiveLimit } from './adaptive/adaptive-limit.js';
import { DrainRate } from './drain-rate.js';
import { abandonedWorkEnded, outcomeOfError, type RunOutcome } from './outcome.js';
import type { QueueEntry } from './queue-entry.js';
import type { QueueCounts } from './queue.js';

export interface SlotListener {
  /** A nested call may now have its caller's slot. */
  lent(entry: QueueEntry): void;
  /** The work has really ended. */
  finished(entry: QueueEntry, now: number): void;
}

/**
 * Runs calls, and keeps each one's slot taken until its work has really ended. A call that is made
 * inside another would deadlock if it waited for a second slot, so it borrows the first.
 */
export class Slots {
  running = 0;
  lastStartAt = -Infinity;
  adaptive: AdaptiveLimit | undefined;
  readonly drainRate = new DrainRate();

  constructor(
    private readonly clock: Clock,
    private readonly counts: QueueCounts,
    private readonly listener: SlotListener,
  ) {}

  readonly start = (entry: QueueEntry, startedAt: number): void => {
    const { call, pool, lender } = entry;
    if (lender) lender.borrower = entry;
    else {
      this.running++;
      pool.running++;
    }
    const inFlight = this.running;
    this.lastStartAt = startedAt;
    call.hold(pool, entry);
    entry.run(call).then(
      (value) => {
        this.counts.completed++;
        entry.resolve(value);
        this.answered(entry, startedAt, inFlight, 'completed');
      },
      (error: unknown) => {
        const outcome = error === WITHDRAWN ? undefined : outcomeOfError(call, error);
        if (outcome) this.counts[outcome]++;
        entry.reject(error);
        this.answered(entry, startedAt, inFlight, isRefusal(error) ? undefined : outcome);
      },
    );
  };

  /** Whether a nested call can have the lender's slot at once. If not, it waits for `lent`. */
  borrow(entry: QueueEntry, lender: QueueEntry): boolean {
    entry.lender = lender;
    if (!lender.borrower && !lender.outlivedLender) return true;
    (lender.nextBorrowers ??= new LinkedList()).push(entry);
    // Calls that each start the next and end would keep the slot for good. After a turn they queue.
    if (!lender.borrower) setImmediate(this.lendNext, lender);
    return false;
  }

  private readonly lendNext = ({ borrower, nextBorrowers }: QueueEntry): void => {
    if (!borrower && nextBorrowers?.first) this.listener.lent(nextBorrowers.first);
  };

  /** A run with no outcome says nothing about how long the work takes. */
  private answered(
    entry: QueueEntry,
    startedAt: number,
    inFlight: number,
    outcome: RunOutcome | undefined,
  ): void {
    const now = this.clock.now();
    const isSample = outcome !== undefined && !entry.lender;
    if (this.adaptive && isSample && outcome !== 'cancelled') {
      this.adaptive.record(outcome, now - startedAt, inFlight);
      entry.pool.limit = this.adaptive.limit;
    }
    if (entry.call.abandoned) void this.finishLater(entry, isSample ? startedAt : undefined);
    else this.finish(entry, now, isSample ? startedAt : undefined);
  }

  private async finishLater(entry: QueueEntry, startedAt: number | undefined): Promise<void> {
    await abandonedWorkEnded(entry.call);
    this.finish(entry, this.clock.now(), startedAt);
  }

  private finish(entry: QueueEntry, now: number, startedAt: number | undefined): void {
    const { lender, borrower } = entry;
    entry.released = true;
    if (startedAt !== undefined) this.drainRate.record(now - startedAt);
    if (borrower) {
      // It was not awaited, and takes its caller's place.
      borrower.lender = lender;
      borrower.outlivedLender = true;
      borrower.claim = entry.claim;
      entry.claim = entry.borrower = undefined;
    } else if (!lender) {
      this.running--;
      entry.pool.running--;
    }
    if (lender) {
      lender.borrower = borrower;
      entry.lender = undefined;
      this.lendNext(lender);
    }
    this.listener.finished(entry, now);
  }
}
