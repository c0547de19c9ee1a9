import { AsyncResource } from 'node:async_hooks';
import type { Call, Invoke } from '../../core/calls/call.js';
import { WITHDRAWN } from '../../core/calls/cancellation.js';
import { after, type Completion } from '../../core/calls/completion.js';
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
    const method: RetriedMethod = {
      policy: this,
      next,
      isFailureResult: isFailureResult ?? breaker.isFailureResult,
      // An app that limits its retries with `retryIf` has a say, unless it judges results itself.
      retriesResult: retryIf && !isFailureResult ? classify : () => true,
      retriesError: (error) => {
        if (error instanceof CircuitOpenError) return false;
        if (error instanceof CallTimeoutError) return this.settings.retryOnTimeout;
        return (retryIf !== undefined || !isRefusal(error)) && classify(error);
      },
    };
    return (call, done) => {
      this.countCalls(1);
      next(call, new RetriedCall(method, call, done));
    };
  }

  stats(): RetryStats {
    return { ...this.totals };
  }

  countCalls(calls: number): void {
    this.totals.calls += calls;
    this.budget?.countCalls(calls, this.environment.clock.now());
  }

  /** Waits until the next attempt is due. Gives false if there must be none. */
  async pauseAfter(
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

interface RetriedMethod extends Pick<RetrySettings, 'isFailureResult'> {
  readonly policy: RetryPolicy;
  readonly next: Invoke;
  readonly retriesResult: ErrorPredicate;
  readonly retriesError: ErrorPredicate;
}

/** Hears the end of each attempt of one call, and starts the next or answers the caller. */
class RetriedCall implements Completion {
  private attempt = 1;
  private readonly usedStream: () => boolean;
  /** A timeout ends an attempt from a timer, and the next must have the caller's context. */
  private readonly context = new AsyncResource('BreakwaterRetry');

  constructor(
    private readonly method: RetriedMethod,
    private readonly call: Call,
    private readonly done: Completion,
  ) {
    this.usedStream = watchStreams(call.args);
  }

  resolve(result: unknown): void {
    const { method, done } = this;
    if (!isFailedResult(result, method.isFailureResult)) done.resolve(result);
    else
      this.retry(
        new FailedResultError(result),
        method.retriesResult,
        done.resolve.bind(done, result),
      );
  }

  reject(error: unknown): void {
    const { method, done } = this;
    if (error === WITHDRAWN) method.policy.countCalls(-1);
    this.retry(error, method.retriesError, done.reject.bind(done, error));
  }

  private retry(error: unknown, isWorthIt: ErrorPredicate, giveUp: () => void): void {
    const { method, call } = this;
    const mayRepeat = (): boolean =>
      this.attempt < method.policy.settings.attempts &&
      !call.cancellation.cancelled &&
      !call.hasOutput &&
      !this.usedStream();
    const pause = async (): Promise<boolean> =>
      mayRepeat() &&
      isWorthIt(error) &&
      method.policy.pauseAfter(error, this.attempt, call, mayRepeat);
    this.context.runInAsyncScope(() => {
      after(pause(), this.done, (isDue) => {
        this.attempt++;
        if (isDue) method.next(call, this);
        else giveUp();
      });
    });
  }
}
