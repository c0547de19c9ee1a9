import type { Call, Invoke, Origin } from '../../../core/calls/call.js';
import { WITHDRAWN, type Cancellation } from '../../../core/calls/cancellation.js';
import { isRefusal, rejectSoon, ResilienceError } from '../../../core/errors.js';
import { isFailureResponse } from '../../../core/failures/failure-response.js';
import { retryAfterMs } from '../../../core/failures/retry-after.js';
import { ORDER, type Stage } from '../../../core/policy.js';
import type { CallTrace } from '../../../core/tracer.js';
import type { RateLimits } from '../rate-limits.js';
import { Ledger } from './ledger.js';
import { toError, type Refusal } from './refusal.js';
import type { Rule } from './rule.js';
import type { Subject } from './subject.js';

/** A call of a provider's method has no address or user, only its arguments. */
class MethodCall implements Subject {
  readonly origin: Origin | undefined;

  constructor(
    private readonly call: Call,
    readonly isPaced: boolean,
  ) {
    this.origin = call.origin;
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
}

/** A rule that waits paces a dependency, so it is decided last, before each attempt. */
function paces({ policy: { settings } }: Rule): boolean {
  return settings.waitMs > 0 || settings.algorithm === 'leaky-bucket';
}

/** One of the two places at which a method's rules are decided. */
class RuleStage implements Stage {
  readonly order: number;
  readonly contextFree = true;
  private rules: readonly Rule[] = [];
  private revision = -1;

  constructor(
    private readonly limits: RateLimits,
    private readonly all: readonly Rule[],
    private readonly isPaced: boolean,
  ) {
    this.order = isPaced ? ORDER.pacing : ORDER.rateLimit;
  }

  wrap(next: Invoke): Invoke {
    return (call) => {
      // A rule may be given a `wait`, or lose it, while the app runs.
      if (this.revision !== this.limits.revision) this.pickRules();
      return this.rules.length === 0 ? next(call) : this.decide(call, next);
    };
  }

  private pickRules(): void {
    this.revision = this.limits.revision;
    this.rules = this.all.filter((rule) => paces(rule) === this.isPaced);
  }

  private decide(call: Call, next: Invoke): Promise<unknown> {
    const ledger = new Ledger(this.limits, new MethodCall(call, this.isPaced));
    try {
      const answer = ledger.decide(this.rules);
      return answer instanceof Promise
        ? this.runLater(answer, call, ledger, next)
        : this.run(answer, call, ledger, next);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  private runLater(answer: Promise<Refusal | undefined>, call: Call, ledger: Ledger, next: Invoke) {
    return answer.then((refusal) => this.run(refusal, call, ledger, next));
  }

  private run(refusal: Refusal | undefined, call: Call, ledger: Ledger, next: Invoke) {
    if (refusal) return rejectSoon(toError(refusal));
    if (!this.isPaced && !ledger.isOpen) {
      call.cancellation.onCancel(ledger.undoIfWithdrawn.bind(ledger));
      return next(call);
    }
    return this.follow(call, ledger, next);
  }

  private follow(call: Call, ledger: Ledger, next: Invoke): Promise<unknown> {
    const { hasRun } = call;
    call.hasRun = false;
    return next(call).then(
      (result) => {
        call.hasRun ||= hasRun;
        this.returned(result, call, ledger);
        return result;
      },
      (error: unknown) => {
        this.threw(error, call, ledger);
        call.hasRun ||= hasRun;
        throw error;
      },
    );
  }

  private returned(result: unknown, call: Call, ledger: Ledger): void {
    if (this.isPaced && isFailureResponse(result)) {
      this.pauseIfAsked(result, ledger);
      ledger.settle('failure');
      return;
    }
    // A stream that was cut off may end as if it were whole.
    if (!call.cancellation.cancelled) ledger.meter(result);
    ledger.settle('success');
  }

  private threw(error: unknown, call: Call, ledger: Ledger): void {
    const { cancelled } = call.cancellation;
    if (this.isPaced && !call.hasRun && (cancelled || isRefusal(error))) {
      ledger.release(() => true);
      return;
    }
    if (!call.hasRun) ledger.releaseEstimates();
    // A refusal by one of this app's own policies says nothing of the dependency.
    if (this.isPaced && !(error instanceof ResilienceError)) this.pauseIfAsked(error, ledger);
    // A caller that gave up keeps its charge, or hanging up would be a free try.
    if (cancelled && error !== WITHDRAWN) return;
    if (call.hasOutput) ledger.settle('failure');
    else ledger.settleError(error);
  }

  private pauseIfAsked(failure: unknown, { charges }: Ledger): void {
    const pauseMs = retryAfterMs(failure);
    if (pauseMs > 0) this.limits.pause(charges, pauseMs);
  }
}

/** The stages of a provider's method. */
export function callStages(limits: RateLimits, rules: readonly Rule[]): Stage[] {
  return [new RuleStage(limits, rules, false), new RuleStage(limits, rules, true)];
}
