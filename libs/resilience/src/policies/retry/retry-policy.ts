import { pauseAfter } from '../../core/backoff.js';
import type { Call, Next } from '../../core/calls/call.js';
import { watchStreams } from '../../core/calls/stream-arguments.js';
import type { Environment } from '../../core/environment.js';
import { CallTimeoutError, CircuitOpenError, isRefusal } from '../../core/errors.js';
import {
  DEFAULT_CLASSIFIER,
  guardedTest,
  type Classifier,
} from '../../core/failures/classifier.js';
import { FailedResultError } from '../../core/failures/failed-result.js';
import { release } from '../../core/failures/release.js';
import { retryAfterMs } from '../../core/failures/retry-after.js';
import type { Policy, PolicyIdentity } from '../../core/policy.js';
import { RetryBudget } from './retry-budget.js';
import type { RetryInfo } from './retry.options.js';
import type { RetrySettings } from './retry.settings.js';

/** A retry policy's totals since boot. */
export interface RetryStats {
  name: string;
  calls: number;
  retries: number;
  /** Retries that the budget withheld. */
  budgetExhausted: number;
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

  get patienceMs(): number {
    return this.settings.backoff.max;
  }

  /** Runs the call until it gives something that `retries` does not pick, or may not run again. */
  async run(call: Call, next: Next, retries: Classifier): Promise<unknown> {
    this.totals.calls++;
    this.budget?.countCalls(1, this.environment.clock.now());
    const usedStream = watchStreams(call.args);
    const canRepeat = (): boolean => !call.workSignal.aborted && !call.hasOutput && !usedStream();

    for (let attempt = 1; ; attempt++) {
      const isDueAgain = async (failure: unknown): Promise<boolean> =>
        // The failed attempt may go on to use a stream during the pause.
        canRepeat() && (await this.pause(call, attempt, failure)) && canRepeat();
      let outcome: unknown;
      try {
        outcome = await next(call);
        if (!retries.isFailureResult(outcome)) return outcome;
        if (!(await isDueAgain(new FailedResultError(outcome)))) return outcome;
      } catch (error) {
        if (!retries.isFailure(error) || !(await isDueAgain(error))) throw error;
        outcome = error;
      }
      release(outcome);
      this.totals.retries++;
    }
  }

  /** Which outcomes are worth another run. Where the options say nothing, the method's breaker does. */
  testsBeside(breaker = DEFAULT_CLASSIFIER): Classifier {
    const { retryIf, isFailureResult: ownTest } = this.settings;
    const isFailure = guardedTest('retryIf', retryIf, breaker.isFailure, this.report);
    const isFailed = guardedTest('isFailureResult', ownTest, breaker.isFailureResult, this.report);
    return {
      isFailure: (error) => {
        if (error instanceof CircuitOpenError) return false;
        if (error instanceof CallTimeoutError) return this.settings.retryOnTimeout;
        return (retryIf !== undefined || !isRefusal(error)) && isFailure(error);
      },
      // An app that limits its retries with `retryIf` has a say, unless it judges results itself.
      isFailureResult: (result) =>
        isFailed(result) && (!retryIf || !!ownTest || isFailure(new FailedResultError(result))),
    };
  }

  update(settings: RetrySettings): void {
    const { budget } = settings;
    this.settings = settings;
    if (budget && this.budget) this.budget.update(budget, this.environment.clock.now());
    else this.budget = budget && new RetryBudget(budget);
  }

  stats(): RetryStats {
    return { ...this.totals };
  }

  /** Waits until the next attempt is due. Gives false if there must be none. */
  private async pause(call: Call, attempt: number, error: unknown): Promise<boolean> {
    const { clock, pauses } = this.environment;
    const { attempts, backoff } = this.settings;
    if (attempt >= attempts || pauses.closed) return false;
    const backoffMs = pauseAfter(backoff, attempt, error, this.report);
    const delayMs = Math.max(backoffMs, retryAfterMs(error));
    if (delayMs > Math.max(backoffMs, backoff.max)) return false;
    if (this.budget?.trySpend(clock.now()) === false) {
      this.totals.budgetExhausted++;
      return false;
    }
    this.announce({ attempt, error, delayMs }, call);
    await call.waitFor(pauses.wait(delayMs, call.workSignal), delayMs);
    if (call.signal.aborted) release(error);
    call.signal.throwIfAborted();
    return !this.environment.pauses.closed;
  }

  private announce(retry: RetryInfo, { trace }: Call): void {
    const { name } = this.identity;
    trace?.retried(name, retry.attempt, retry.delayMs, retry.error);
    this.environment.events.emit({ type: 'retry', policy: name, ...retry });
    const tellApp = async (): Promise<unknown> => await this.settings.onRetry?.(retry);
    tellApp().catch(this.report);
  }

  private readonly report = (error: unknown): void => {
    this.environment.events.failed(this.identity.name, error);
  };
}
