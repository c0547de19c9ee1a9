import type { Call, Invoke, Origin } from '../../../core/calls/call.js';
import { WITHDRAWN, type Cancellation } from '../../../core/calls/cancellation.js';
import { after, type Completion } from '../../../core/calls/completion.js';
import { isRefusal, ResilienceError } from '../../../core/errors.js';
import { isFailureResponse } from '../../../core/failures/failure-response.js';
import { retryAfterMs } from '../../../core/failures/retry-after.js';
import { ORDER, type Stage } from '../../../core/policy.js';
import type { CallTrace } from '../../../core/tracer.js';
import type { RateLimits } from '../rate-limits.js';
import { Ledger } from './ledger.js';
import { toError, type Refusal } from './refusal.js';
import type { Rule } from './rule.js';
import type { Subject } from './subject.js';

/** A call of a provider's method, which has no address or user, only its arguments. */
class LimitedCall implements Subject, Completion {
  readonly origin: Origin | undefined;
  private readonly ledger: Ledger;
  private hadRun = false;

  constructor(
    private readonly limits: RateLimits,
    private readonly call: Call,
    private readonly done: Completion,
    readonly isPaced: boolean,
  ) {
    this.origin = call.origin;
    this.ledger = new Ledger(limits, this);
  }

  args(): readonly unknown[] {
    return this.call.args;
  }

  cancellation(): Cancellation {
    return this.call.cancellation;
  }

  trace(): CallTrace | undefined {
    return this.call.trace;
  }

  decide(rules: readonly Rule[], next: Invoke): void {
    const answer = this.ledger.decide(rules);
    if (answer instanceof Promise) after(answer, this.done, this.run.bind(this, next));
    else this.run(next, answer);
  }

  resolve(result: unknown): void {
    const { call, ledger } = this;
    call.hasRun ||= this.hadRun;
    if (this.isPaced && isFailureResponse(result)) {
      this.pauseIfAsked(result);
      ledger.settle('failure');
    } else {
      // A stream that was cut off may end as if it were whole.
      if (!call.cancellation.cancelled) ledger.meter(result);
      ledger.settle('success');
    }
    this.done.resolve(result);
  }

  reject(error: unknown): void {
    this.settleError(error);
    this.call.hasRun ||= this.hadRun;
    this.done.reject(error);
  }

  /** As a follower of the call's cancellation. */
  cancel(reason: unknown): void {
    this.ledger.undoIfWithdrawn(reason);
  }

  private run(next: Invoke, refusal: Refusal | undefined): void {
    const { call, done } = this;
    if (refusal) done.reject(toError(refusal));
    else if (this.isPaced || this.ledger.isOpen) {
      this.hadRun = call.hasRun;
      call.hasRun = false;
      next(call, this);
    } else {
      call.cancellation.onCancel(this);
      next(call, done);
    }
  }

  private settleError(error: unknown): void {
    const { call, ledger } = this;
    const { cancelled } = call.cancellation;
    if (this.isPaced && !call.hasRun && (cancelled || isRefusal(error))) {
      ledger.release(() => true);
      return;
    }
    if (!call.hasRun) ledger.releaseEstimates();
    // A refusal by one of this app's own policies says nothing of the dependency.
    if (this.isPaced && !(error instanceof ResilienceError)) this.pauseIfAsked(error);
    // A caller that gave up keeps its charge, or hanging up would be a free try.
    if (cancelled && error !== WITHDRAWN) return;
    if (call.hasOutput) ledger.settle('failure');
    else ledger.settleError(error);
  }

  private pauseIfAsked(failure: unknown): void {
    const pauseMs = retryAfterMs(failure);
    if (pauseMs > 0) this.limits.pause(this.ledger.charges, pauseMs);
  }
}

/**
 * The stages of a provider's method. A rule that waits paces a dependency, so it is decided last,
 * before each attempt.
 */
export function callStages(limits: RateLimits, all: readonly Rule[]): Stage[] {
  return [false, true].map((isPaced) => ({
    order: isPaced ? ORDER.pacing : ORDER.rateLimit,
    contextFree: true,
    wrap(next) {
      let rules: readonly Rule[] = [];
      let revision = -1;
      const isHere = ({ policy }: Rule) => policy.settings.paces === isPaced;
      return (call, done) => {
        // A rule may be given a `wait`, or lose it, while the app runs.
        if (revision !== limits.revision) rules = all.filter(isHere);
        revision = limits.revision;
        if (rules.length === 0) next(call, done);
        else new LimitedCall(limits, call, done, isPaced).decide(rules, next);
      };
    },
  }));
}
