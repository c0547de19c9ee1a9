import { ResilienceConfigError } from '../../core/config-error.js';
import { usesOf, type PolicyUse } from '../../core/policy.js';
import { backpressure } from '../../jobs/backpressure.kind.js';
import { RouteAdmission, type AdmissionStats } from '../../policies/admission/route-admission.js';
import { rateLimit, rulesOf } from '../../policies/rate-limit/rate-limit.kind.js';
import type { Rule } from '../../policies/rate-limit/rules/rule.js';
import {
  POINT,
  rulesForUnmatchedRoutes,
  stageRules,
  type StagedRules,
} from '../../policies/rate-limit/rules/staged-rules.js';
import type { Binder } from '../binding/binder.js';
import type { BoundMethod } from '../binding/class-binder.js';
import { answersByHand, isEventStream, takesResponse } from '../internals/metadata.js';
import type { ResilienceSettings } from '../resilience.settings.js';
import { methodOf, unroutedPlan, type HandlerPlan, type HandlerRef } from './handler-plan.js';

/** Works out, once for each handler, what the gate and the guards do for it. */
export class HandlerPlans {
  private readonly plans = new Map<BoundMethod | undefined, HandlerPlan>();

  constructor(
    private readonly binder: Binder,
    private readonly settings: Pick<ResilienceSettings, 'deadline' | 'admission' | 'trustCallers'>,
  ) {}

  /** With no handler, the plan of a path that Nest does not route. */
  readonly of = (handler: HandlerRef | undefined): HandlerPlan => {
    const method = handler && this.binder.methodOf(handler);
    const plan =
      this.plans.get(method) ??
      (handler && method
        ? this.plan(handler, method)
        : unroutedPlan(rulesForUnmatchedRoutes(this.rules(this.binder.globalUses()))));
    this.plans.set(method, plan);
    return plan;
  };

  admissionStats(): AdmissionStats[] {
    return [...this.plans.values()].flatMap(({ admission }) => admission?.stats() ?? []);
  }

  private get isOn(): boolean {
    return !this.binder.environment.settings.policiesOff;
  }

  private rules(uses: readonly PolicyUse[]): Rule[] {
    const rules = rulesOf(usesOf(rateLimit, uses));
    return this.isOn ? rules : [];
  }

  private plan(handler: HandlerRef, method: BoundMethod): HandlerPlan {
    const { uses, priority, operational, isRoute, isWrapped } = method;
    const [queue] = usesOf(backpressure, uses);
    const answersAccepted = queue?.policy.answersAccepted(queue.options) ?? false;
    const ownsResponse = isRoute && takesResponse(handler.owner, handler.key);
    if (answersAccepted && ownsResponse) {
      throw new ResilienceConfigError(
        `${method.name} @Backpressure`,
        "respond 'accepted' answers before the method runs, so it cannot take @Res() or @Next()",
      );
    }
    const isSse = isEventStream(methodOf(handler));
    const { deadline, trustCallers } = this.isOn && !operational ? this.settings : {};
    const usualMs = method.unattended ? undefined : deadline;
    const deadlineMs = (this.isOn ? method.deadlineMs : undefined) ?? usualMs ?? Infinity;
    const isGated = isRoute && !operational && priority !== 'critical' && deadlineMs < Infinity;
    const admission =
      isGated && (method.admits ?? this.settings.admission)
        ? new RouteAdmission(method.name, deadlineMs, priority, this.binder.environment)
        : undefined;
    return {
      handler,
      name: method.name,
      origin: method.unattended?.origin,
      rules: (isRoute ? stageRules : stageForMessages)(this.rules(uses)),
      priority,
      operational,
      isRoute,
      isWrapped,
      deadlineMs,
      needsContext: isWrapped || deadlineMs < Infinity || trustCallers !== undefined,
      isDurable: Boolean(queue?.policy.settings.durable),
      admission,
      precheck: method.precheck,
      takesResponse: ownsResponse,
      answersByHand: isRoute && answersByHand(handler.owner, handler.key),
      isSse,
      isFeed: isSse && method.access === 'read',
      isWrite: method.access !== 'read' && method.signalIndex === undefined && !isSse,
      answersAccepted: this.isOn && answersAccepted,
    };
  }
}

/** Nothing tells of a message that a guard rejects, so what it would get back is charged later. */
function stageForMessages(all: readonly Rule[]): StagedRules {
  const refundable = all.filter(
    ({ policy, actualCost }) => actualCost ?? policy.settings.count === 'successes',
  );
  const { at } = stageRules(all.filter((rule) => !refundable.includes(rule)));
  return { all, at: { ...at, [POINT.afterGuards]: [...refundable, ...at[POINT.afterGuards]] } };
}
