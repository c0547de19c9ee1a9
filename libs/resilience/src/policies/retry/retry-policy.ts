import { pauseAfter } from '../../core/backoff.js';
import type { Call, Next } from '../../core/calls/call.js';
import { SpentRetries } from '../../core/calls/spent-retries.js';
import { watchStreams } from '../../core/calls/stream-arguments.js';
import type { Environment } from '../../core/environment.js';
import { isRefusal } from '../../core/errors.js';
import { FailedResultError } from '../../core/failures/failed-result.js';
import { release } from '../../core/failures/release.js';
import { retryAfterMs } from '../../core/failures/retry-after.js';
import type { Policy, PolicyIdentity, Repeat } from '../../core/policy.js';
import { RetryBudget } from '../../core/retry-budget.js';
import type { RetryRules } from './retry-rules.js';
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

  /** Runs the call until it succeeds, or may not run again. The caller gets the last outcome. */
  async run(call: Call, next: Next, rules: RetryRules): Promise<unknown> {
    this.totals.calls++;
    this.budget?.countCalls(1, this.environment.clock.now());
    const usedStream = watchStreams(call.args);
    const canRepeat = (): boolean => !call.work.isCancelled && !call.hasOutput && !usedStream();

    for (let attempt = 1; ; attempt++) {
      const inner = new SpentRetries(call);
      let failure: unknown;
      let giveUp: () => unknown;
      try {
        const result = await next(call);
        if (!rules.isFailureResult(result)) return result;
        failure = new FailedResultError(result);
        giveUp = () => result;
      } catch (error) {
        failure = error;
        giveUp = () => Promise.reject(error);
      } finally {
        inner.stopListening();
      }

      const isSpent = inner.areSpent || rules.saysSpent(failure);
      const repeat = canRepeat() && rules.repeatAfter(call, failure, attempt, isSpent);
      // The failed attempt may go on to use a stream during the pause.
      if (!repeat || !(await this.pause(call, attempt, failure, repeat)) || !canRepeat()) {
        if (isSpent || (repeat && attempt > 1)) inner.report();
        return giveUp();
      }
      release(failure);
      this.totals.retries++;
    }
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
  private async pause(
    call: Call,
    attempt: number,
    error: unknown,
    repeat: Repeat,
  ): Promise<boolean> {
    const { clock, pauses } = this.environment;
    const { attempts, backoff } = this.settings;
    if (attempt >= attempts) return false;
    const backoffMs = repeat !== 'again' ? 0 : pauseAfter(backoff, attempt, error, this.report);
    const delayMs = repeat !== 'again' ? 0 : Math.max(backoffMs, retryAfterMs(error));
    const hasTime = delayMs < call.timeLeftMs && pauses.fits(delayMs);
    if (delayMs > Math.max(backoffMs, backoff.max) || !hasTime) return false;
    // Our own refusal sent the dependency nothing.
    const isFree = repeat === 'elsewhere' && isRefusal(error);
    if (!isFree && this.budget?.trySpend(clock.now()) === false) {
      this.totals.budgetExhausted++;
      return false;
    }
    this.announce({ attempt, error, delayMs }, call);
    if (call.progress) call.progress.pausedMs += delayMs;
    const isDue = repeat !== 'again' || (await pauses.wait(delayMs, call.work));
    if (call.isCancelled) release(error);
    call.throwIfCancelled();
    return isDue;
  }

  private announce(retry: RetryInfo, { trace }: Call): void {
    const { name } = this.identity;
    trace?.retried(name, retry.attempt, retry.delayMs, retry.error);
    this.environment.events.emit({ type: 'retry', policy: name, ...retry });
    const tellApp = async (): Promise<unknown> => await this.settings.onRetry?.(retry);
    tellApp().catch(this.report);
  }

  readonly report = (error: unknown): void => {
    this.environment.events.failed(this.identity.name, error);
  };
}
