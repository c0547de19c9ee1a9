import type { Call } from '../../core/calls/call.js';
import { answerMarkOf } from '../../core/calls/propagation.js';
import { CallTimeoutError, CircuitOpenError, isRefusal } from '../../core/errors.js';
import { DEFAULT_CLASSIFIER, guardedTest } from '../../core/failures/classifier.js';
import { FailedResultError, type ResultPredicate } from '../../core/failures/failed-result.js';
import type { ErrorPredicate } from '../../core/failures/failure-classification.js';
import type { ProtectedMethod, Repeat, RetryAdviser } from '../../core/policy.js';
import type { RetrySettings } from './retry.settings.js';

interface Retry {
  readonly settings: RetrySettings;
  readonly report: (mistake: unknown) => void;
}

/** Which failures of one method are worth another run. Where the options are silent, its breaker says. */
export class RetryRules {
  readonly isFailureResult: ResultPredicate;
  private readonly isFailure: ErrorPredicate;
  private readonly ownCircuit: string | undefined;
  private readonly adviser: RetryAdviser | undefined;

  constructor(
    private readonly retry: Retry,
    { uses }: ProtectedMethod,
  ) {
    const { settings, report } = retry;
    const breaker = uses.find(({ policy }) => policy.classifier)?.policy;
    const { isFailure, isFailureResult } = breaker?.classifier ?? DEFAULT_CLASSIFIER;
    this.isFailure = guardedTest('retryIf', settings.retryIf, isFailure, report);
    this.isFailureResult = guardedTest(
      'isFailureResult',
      settings.isFailureResult,
      isFailureResult,
      report,
    );
    this.ownCircuit = breaker?.identity.publicName;
    this.adviser = uses.find(({ policy }) => policy.retryAdviser)?.policy.retryAdviser;
  }

  /** Whether the next service has said that retries were spent further down. */
  saysSpent(failure: unknown): boolean {
    return this.adviser?.believesAnswers !== false && answerMarkOf(failure) === 'spent';
  }

  /** How the call may be repeated, if at all. `isSpent` says that a retry further in has given up. */
  repeatAfter(call: Call, failure: unknown, attempt: number, isSpent: boolean): Repeat | undefined {
    const { retryIf } = this.retry.settings;
    const repeat = this.adviser ? this.adviser.adviseRetry(call, failure) : 'again';
    if (!repeat || !this.isWorthIt(failure, repeat)) return undefined;
    const isOneTryElsewhere = repeat === 'elsewhere' && attempt === 1;
    if (isSpent && !retryIf && !isOneTryElsewhere) return undefined;
    return failure instanceof CircuitOpenError && failure.isKeyed ? 'elsewhere' : repeat;
  }

  private isWorthIt(failure: unknown, repeat: Repeat): boolean {
    const { retryIf, isFailureResult, retryOnTimeout } = this.retry.settings;
    if (failure instanceof CallTimeoutError) return retryOnTimeout || this.adviser !== undefined;
    if (failure instanceof CircuitOpenError) {
      // The method's own arguments lead to the same circuit, but a call inside it may pick another.
      if (failure.policy === this.ownCircuit) return repeat === 'elsewhere';
      if (failure.isKeyed && !retryIf) return true;
    }
    // An app that limits its retries with `retryIf` has a say, unless it judges results itself.
    if (failure instanceof FailedResultError && (isFailureResult || !retryIf)) return true;
    return (retryIf !== undefined || !isRefusal(failure)) && this.isFailure(failure);
  }
}
