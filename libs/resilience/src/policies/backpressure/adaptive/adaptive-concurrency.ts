import { LearntLimit, type Run } from '../../../core/learnt-limit.js';
import { AdaptiveLimit } from './adaptive-limit.js';
import { HIGHEST_LIMIT } from './limit-step.js';
import type { Ending } from './measurement.js';

/** Callers with and without a deadline may alternate, and the limit must not. */
const DEADLINES_MATTER_FOR_MS = 10_000;

/** Calls with a deadline are limited as a route's requests are. For others, only throughput can tell. */
export class AdaptiveConcurrency {
  private readonly byDeadline = new LearntLimit();
  private readonly byThroughput = new AdaptiveLimit();
  private deadlinesMatterUntil = -Infinity;

  limitAt(now: number): number {
    return now < this.deadlinesMatterUntil
      ? Math.min(this.byDeadline.limitAt(now), HIGHEST_LIMIT)
      : this.byThroughput.limit;
  }

  arrived(budgetMs: number, now: number): void {
    if (budgetMs < Infinity) this.deadlinesMatterUntil = now + budgetMs + DEADLINES_MATTER_FOR_MS;
  }

  record(run: Run, ending: Ending, now: number, running: number): void {
    if (run.budgetMs < Infinity) this.byDeadline.record(run, ending === 'completed', now, running);
    else if (now >= this.deadlinesMatterUntil)
      this.byThroughput.record(ending, now - run.startedAt, run.inFlight);
  }
}
