import type { Background } from '../../../core/calls/background.js';
import type { Call, Next } from '../../../core/calls/call.js';
import { currentContext } from '../../../core/calls/context.js';
import { isRefusal, ResilienceError } from '../../../core/errors.js';
import { isFailureResponse } from '../../../core/failures/failure-response.js';
import { ORDER, type Stage } from '../../../core/policy.js';
import type { PriorityLevel } from '../../../core/priority.js';
import type { CallTrace } from '../../../core/tracer.js';
import type { RateLimits } from '../rate-limits.js';
import { isCallersDoing, Ledger } from './ledger.js';
import { toError } from './refusal.js';
import type { Rule, Subject } from './rule.js';

/** A call of a provider's method, which has no address or user, only its arguments. */
class LimitedCall implements Subject {
  readonly background: Background | undefined;
  readonly priority: PriorityLevel | undefined;
  private readonly ledger: Ledger;

  constructor(
    private readonly limits: RateLimits,
    private readonly call: Call,
    readonly isPaced: boolean,
  ) {
    this.background = call.patient;
    this.priority = call.priority ?? (call.patient?.origin === 'job' ? 'low' : undefined);
    this.ledger = new Ledger(limits, this);
  }

  args(): readonly unknown[] {
    return this.call.args;
  }

  get timeLeftMs(): number {
    return this.call.timeLeftMs;
  }

  hangUp(): Call {
    return this.call;
  }

  trace(): CallTrace | undefined {
    return this.call.trace;
  }

  async run(rules: readonly Rule[], next: Next): Promise<unknown> {
    const { call, ledger } = this;
    // A call that is decided in memory starts at once, so that its caller can be given its stream.
    const decision = ledger.decide(rules);
    const refusal = decision instanceof Promise ? await decision : decision;
    if (refusal) throw toError(refusal);
    const outerMeter = call.meter;
    call.meter = ledger.begin(rules, outerMeter ?? currentContext()?.meter);
    if (!this.isPaced && !ledger.isOpen) return next(call);
    call.watch(ledger);
    // Each attempt is paced, and what matters is whether this one reaches the method.
    const { runs } = call;
    call.answerHeaders = undefined;
    try {
      const result = await next(call);
      this.settleResult(result);
      return result;
    } catch (error) {
      this.settleError(error, call.runs > runs);
      throw error;
    } finally {
      call.meter = outerMeter;
    }
  }

  private settleResult(result: unknown): void {
    const { call, ledger, isPaced } = this;
    const isFailure = isFailureResponse(result);
    if (isPaced) this.limits.heed(ledger.charges, result, isFailure, call.answerHeaders);
    // A stream that was cut off ends as if it were whole.
    if (call.isCancelled) ledger.cut();
    if (!isFailure) ledger.succeeded(result);
    else if (isPaced) ledger.end();
    else ledger.failedSilently();
    ledger.settle(isPaced && isFailure ? 'failure' : 'success');
  }

  private settleError(error: unknown, hasRun: boolean): void {
    const { call, ledger, isPaced } = this;
    const cancelled = call.isCancelled;
    if (isPaced && !hasRun && (cancelled || isRefusal(error))) ledger.release(() => true);
    if (!hasRun) ledger.releaseEstimates();
    // A refusal by one of this app's own policies says nothing of the dependency.
    if (isPaced && !(error instanceof ResilienceError))
      this.limits.heed(ledger.charges, error, true);
    // The provider has counted a paced call, and for a caller who gave up it would be a free try.
    const { isCancelled, reason } = call.work;
    const gaveUp = isCancelled && (!(reason instanceof ResilienceError) || isCallersDoing(reason));
    // Work that a timeout has answered for may still be running.
    if (cancelled || call.abandoned) ledger.cut();
    ledger.failed(error, isPaced || gaveUp || call.hasOutput);
    if (cancelled) return;
    if (call.hasOutput) ledger.settle('failure');
    else ledger.settleError(error);
  }
}

/**
 * The stages of a provider's method. A rule that waits paces a dependency, so it is decided last,
 * before each attempt.
 */
export function callStages(limits: RateLimits, all: readonly Rule[]): Stage[] {
  return [false, true].map((isPaced) => {
    let rules: readonly Rule[] = [];
    let revision = -1;
    const isHere = ({ policy }: Rule) => policy.settings.paces === isPaced;
    return {
      order: isPaced ? ORDER.pacing : ORDER.rateLimit,
      contextFree: !all.some(({ takesReports }) => takesReports),
      run(call, next) {
        // A rule may be given a `wait`, or lose it, while the app runs.
        if (revision !== limits.revision) rules = all.filter(isHere);
        revision = limits.revision;
        return rules.length === 0
          ? next(call)
          : new LimitedCall(limits, call, isPaced).run(rules, next);
      },
    };
  });
}
