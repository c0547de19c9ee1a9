import { type Call, type Invoke } from '../../core/calls/call.js';
import { WITHDRAWN } from '../../core/calls/cancellation.js';
import type { Clock } from '../../core/clock.js';
import { CallTimeoutError, CircuitOpenError, isRefusal } from '../../core/errors.js';
import {
  orDefaultClassifier,
  type ErrorPredicate,
} from '../../core/failures/failure-classification.js';
import type { Pauses } from '../../core/pauses.js';
import type { PolicyIdentity } from '../../core/policy.js';
import { backoffMs } from './backoff.js';
import { retryAfterMs } from '../../core/failures/retry-after.js';
import { RetryBudget } from './retry-budget.js';
import type { RetrySettings } from './retry.settings.js';

export interface RetryStats {
  name: string;
  calls: number;
  retries: number;
  /** Retries that the budget withheld. */
  budgetExhausted: number;
}

/** One definition of a retry: its budget and its totals. */
export class RetryPolicy {
  readonly totals: RetryStats;
  private readonly budget: RetryBudget | undefined;

  constructor(
    readonly identity: PolicyIdentity,
    readonly settings: RetrySettings,
    private readonly clock: Clock,
    private readonly pauses: Pauses,
  ) {
    this.totals = { name: identity.name, calls: 0, retries: 0, budgetExhausted: 0 };
    this.budget = settings.budget && new RetryBudget(settings.budget);
  }

  around(next: Invoke, isFailure: ErrorPredicate | undefined): Invoke {
    const isRetryable = this.retryableTest(isFailure);
    const run = (call: Call, attempt: number): Promise<unknown> =>
      next(call).catch(async (error: unknown) => {
        if (error === WITHDRAWN) this.countCalls(-1);
        if (!this.mayRepeat(call, attempt) || !isRetryable(error)) throw error;
        await this.pauseAfter(error, attempt, call);
        this.totals.retries++;
        return run(call, attempt + 1);
      });
    return (call) => {
      this.countCalls(1);
      return run(call, 1);
    };
  }

  stats(): RetryStats {
    return { ...this.totals };
  }

  private countCalls(calls: number): void {
    this.totals.calls += calls;
    this.budget?.countCalls(calls, this.clock.now());
  }

  private mayRepeat({ cancellation, hasOutput }: Call, attempt: number): boolean {
    return attempt < this.settings.attempts && !cancellation.cancelled && !hasOutput;
  }

  private retryableTest(isFailure: ErrorPredicate | undefined): ErrorPredicate {
    const { retryIf, retryOnTimeout } = this.settings;
    const classify = orDefaultClassifier(retryIf ?? isFailure);
    return (error) => {
      if (error instanceof CircuitOpenError) return false;
      if (error instanceof CallTimeoutError) return retryOnTimeout;
      return (retryIf !== undefined || !isRefusal(error)) && classify(error);
    };
  }

  /** Waits until the next attempt is due, or throws if there must be none. */
  private async pauseAfter(error: unknown, attempt: number, { cancellation }: Call): Promise<void> {
    const { backoff } = this.settings;
    const askedMs = retryAfterMs(error);
    if (askedMs > backoff.max) throw error;
    if (this.budget?.trySpend(this.clock.now()) === false) {
      this.totals.budgetExhausted++;
      throw error;
    }
    const pauseMs = Math.max(askedMs, backoffMs(backoff, attempt, Math.random()));
    await this.pauses.wait(pauseMs, cancellation);
    if (cancellation.cancelled) throw cancellation.reason;
    if (this.pauses.closed) throw error;
  }
}
