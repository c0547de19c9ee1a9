import type { AdaptiveConcurrency } from './adaptive/adaptive-concurrency.js';
import { DrainRate } from './drain-rate.js';
import type { RunOutcome } from './outcome.js';
import type { QueueEntry } from './queue-entry.js';

/** Who has a queue's slots, their own or on loan, and how long they keep them. */
export class Slots {
  running = 0;
  lastStartAt = -Infinity;
  adaptive: AdaptiveConcurrency | undefined;
  readonly drainRate = new DrainRate();

  /** Gives the entry its lender's slot if it has a lender, or else one of the pool's. */
  take(entry: QueueEntry, now: number): void {
    const { pool, lender } = entry;
    if (lender) {
      lender.borrower = entry;
      entry.lineage = [...lender.lineage, entry.method];
    } else {
      this.running++;
      pool.running++;
    }
    entry.hasSlot = true;
    entry.startedAt = this.lastStartAt = now;
    entry.inFlight = this.running;
  }

  /** Returns the lender whose slot has thereby come free, if any. */
  giveBack(entry: QueueEntry): QueueEntry | undefined {
    const { lender, borrower } = entry;
    entry.hasSlot = false;
    entry.lender = entry.borrower = undefined;
    if (lender) lender.borrower = borrower;
    if (borrower) {
      // It was not awaited, and takes its caller's place.
      borrower.lender = lender;
      borrower.claim = entry.claim;
      entry.claim = undefined;
      return undefined;
    }
    if (!lender) {
      this.running--;
      entry.pool.running--;
    }
    return lender;
  }

  /** Keeps a key's slot from its other jobs, until the next run of the one that has it. */
  keepTurn(next: QueueEntry, running: QueueEntry): void {
    next.keepsTurn = true;
    next.pool.running++;
    [next.claim, running.claim] = [running.claim, undefined];
  }

  /** Gives whether the entry had kept a turn. */
  endTurn(entry: QueueEntry): boolean {
    if (!entry.keepsTurn) return false;
    entry.keepsTurn = false;
    entry.pool.running--;
    return true;
  }

  /** Learns from a run whose work has really ended. */
  measure(entry: QueueEntry, outcome: RunOutcome, now: number): void {
    const { call, pool, startedAt } = entry;
    this.drainRate.record(now - startedAt);
    if (!this.adaptive) return;
    const isLate = outcome === 'timedOut' || (call.isCancelled && !entry.hasMostlyWaited(now));
    this.adaptive.record(entry, isLate ? 'late' : outcome, now, this.running);
    pool.limit = this.adaptive.limitAt(now);
  }
}
