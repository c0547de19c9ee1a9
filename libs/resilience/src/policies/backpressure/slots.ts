import { setImmediate } from 'node:timers';
import type { Hold } from '../../core/calls/call.js';
import { WITHDRAWN } from '../../core/calls/cancellation.js';
import { soon, type Completion } from '../../core/calls/completion.js';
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

/** A call that has its slot. */
class Run implements Completion {
  /** Calls that end at once would each start the next waiter, until the stack is full. */
  isStarting = true;
  readonly hold: Hold;

  constructor(
    private readonly slots: Slots,
    readonly entry: QueueEntry,
    readonly startedAt: number,
    readonly inFlight: number,
  ) {
    this.hold = entry.call.hold(entry.pool, entry);
  }

  resolve(value: unknown): void {
    if (this.isStarting) soon(this.resolve.bind(this, value));
    else this.slots.completed(this, value);
  }

  reject(error: unknown): void {
    if (this.isStarting) soon(this.reject.bind(this, error));
    else this.slots.failed(this, error);
  }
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
    this.lastStartAt = startedAt;
    const run = new Run(this, entry, startedAt, this.running);
    entry.run(call, run);
    run.isStarting = false;
  };

  completed(run: Run, value: unknown): void {
    this.counts.completed++;
    run.entry.done.resolve(value);
    this.answered(run, 'completed');
  }

  failed(run: Run, error: unknown): void {
    const { call, done } = run.entry;
    const outcome = error === WITHDRAWN ? undefined : outcomeOfError(call, error);
    if (outcome) this.counts[outcome]++;
    done.reject(error);
    this.answered(run, isRefusal(error) ? undefined : outcome);
  }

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
  private answered(run: Run, outcome: RunOutcome | undefined): void {
    const { entry, startedAt, inFlight } = run;
    const now = this.clock.now();
    const isSample = outcome !== undefined && !entry.lender;
    if (this.adaptive && isSample && outcome !== 'cancelled') {
      this.adaptive.record(outcome, now - startedAt, inFlight);
      entry.pool.limit = this.adaptive.limit;
    }
    if (entry.call.abandoned) void this.finishLater(run, isSample);
    else this.finish(run, now, isSample);
  }

  private async finishLater(run: Run, isSample: boolean): Promise<void> {
    await abandonedWorkEnded(run.entry.call);
    this.finish(run, this.clock.now(), isSample);
  }

  private finish({ entry, hold, startedAt }: Run, now: number, isSample: boolean): void {
    const { lender, borrower } = entry;
    hold.release();
    if (isSample) this.drainRate.record(now - startedAt);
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
