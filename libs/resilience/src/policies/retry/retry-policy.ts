import type { Call, Invoke } from '../../core/calls/call.js';
import { WITHDRAWN } from '../../core/calls/cancellation.js';
import { watchStreams } from '../../core/calls/stream-arguments.js';
import type { Environment } from '../../core/environment.js';
import { CallTimeoutError, CircuitOpenError, isRefusal } from '../../core/errors.js';
import {
  FailedResultError,
  isFailedResult,
  releaseResponse,
} from '../../core/failures/failed-result.js';
import {
  orDefaultClassifier,
  type ErrorPredicate,
} from '../../core/failures/failure-classification.js';
import { retryAfterMs } from '../../core/failures/retry-after.js';
import type { Policy, PolicyIdentity } from '../../core/policy.js';
import { RetryBudget } from './retry-budget.js';
import type { RetryInfo } from './retry.options.js';
import type { Backoff, RetrySettings } from './retry.settings.js';

/** A retry policy's totals since boot. */
export interface RetryStats {
  name: string;
  calls: number;
  retries: number;
  /** Retries that the budget withheld. */
  budgetExhausted: number;
}

/** How the method's breaker judges, which a retry follows unless it has tests of its own. */
export type Classifiers = Pick<RetrySettings, 'isFailureResult'> & { isFailure?: ErrorPredicate };

/** The pause after `failedRuns` runs: anywhere in the upper half of a ceiling that doubles. */
export function backoffMs({ min, max }: Backoff, failedRuns: number, random: number): number {
  const ceiling = Math.min(max, min * 2 ** failedRuns);
  const floor = Math.max(min, ceiling / 2);
  return floor + (ceiling - floor) * random;
}

/** One definition of a retry: its budget and its totals. */
export class RetryPolicy implements Policy<RetrySettings, RetryStats> {
  private readonly totals: RetryStats;
  private budget: RetryBudget | undefined;

  constructor(
    readonly identity: PolicyIdentity,
    public settings: RetrySettings,
    private readonly environment: Environment,
  ) {
    this.totals = { name: identity.name, calls: 0, retries: 0, budgetExhausted: 0 };
    this.budget = settings.budget && new RetryBudget(settings.budget);
  }

  update(settings: RetrySettings): void {
    const { budget } = settings;
    this.settings = settings;
    if (budget && this.budget) this.budget.update(budget, this.environment.clock.now());
    else this.budget = budget && new RetryBudget(budget);
  }

  around(next: Invoke, breaker: Classifiers = {}): Invoke {
    const { retryIf, isFailureResult } = this.settings;
    const classify = orDefaultClassifier(retryIf ?? breaker.isFailure);
    const isRetryable = (error: unknown): boolean => {
      if (error instanceof CircuitOpenError) return false;
      if (error instanceof CallTimeoutError) return this.settings.retryOnTimeout;
      return (retryIf !== undefined || !isRefusal(error)) && classify(error);
    };

    const run = (call: Call, attempt: number, usedStream: () => boolean): Promise<unknown> => {
      const mayRepeat = (): boolean =>
        attempt < this.settings.attempts &&
        !call.cancellation.cancelled &&
        !call.hasOutput &&
        !usedStream();
      return next(call).then(
        (result) => {
          if (!isFailedResult(result, isFailureResult ?? breaker.isFailureResult)) return result;
          const error = new FailedResultError(result);
          // An app that limits its retries with `retryIf` has a say, unless it judges results itself.
          if (!mayRepeat() || (retryIf && !isFailureResult && !classify(error))) return result;
          return this.pauseAfter(error, attempt, call, mayRepeat).then((isDue) =>
            isDue ? run(call, attempt + 1, usedStream) : result,
          );
        },
        async (error: unknown) => {
          if (error === WITHDRAWN) this.countCalls(-1);
          const isDue =
            mayRepeat() &&
            isRetryable(error) &&
            (await this.pauseAfter(error, attempt, call, mayRepeat));
          if (!isDue) throw error;
          return run(call, attempt + 1, usedStream);
        },
      );
    };
    return (call) => {
      this.countCalls(1);
      return run(call, 1, watchStreams(call.args));
    };
  }

  stats(): RetryStats {
    return { ...this.totals };
  }

  private countCalls(calls: number): void {
    this.totals.calls += calls;
    this.budget?.countCalls(calls, this.environment.clock.now());
  }

  /** Waits until the next attempt is due. Gives false if there must be none. */
  private async pauseAfter(
    error: unknown,
    attempt: number,
    call: Call,
    mayRepeat: () => boolean,
  ): Promise<boolean> {
    const { clock, pauses } = this.environment;
    const { backoff } = this.settings;
    const askedMs = retryAfterMs(error);
    if (askedMs > backoff.max || pauses.closed) return false;
    if (this.budget?.trySpend(clock.now()) === false) {
      this.totals.budgetExhausted++;
      return false;
    }
    const delayMs = Math.max(askedMs, Math.round(backoffMs(backoff, attempt, Math.random())));
    this.announce({ attempt, error, delayMs }, call);
    await pauses.wait(delayMs, call.cancellation);
    // The failed attempt may have gone on to use a stream. Its response is still whole for the caller.
    const isOff = this.environment.pauses.closed || !mayRepeat();
    if (isOff && !call.cancellation.cancelled) return false;
    releaseResponse(error);
    if (call.cancellation.cancelled) throw call.cancellation.reason;
    this.totals.retries++;
    return true;
  }

  private announce(retry: RetryInfo, { trace }: Call): void {
    const { events } = this.environment;
    const { name } = this.identity;
    trace?.retried(name, retry.attempt, retry.delayMs, retry.error);
    events.emit({ type: 'retry', policy: name, ...retry });
    const tellApp = async (): Promise<unknown> => await this.settings.onRetry?.(retry);
    tellApp().catch((error: unknown) => {
      events.failed(name, error);
    });
  }
}
