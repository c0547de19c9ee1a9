import type { OverloadGate } from '../backpressure/overload/overload-gate.js';
import { OverloadedError } from '../common/errors.js';
import { isThenable, type MaybePromise } from '../common/maybe-promise.js';
import type { FeatureContext } from '../common/policy.js';
import type { Refusal } from '../rate-limit/rules/refusal.js';
import { POINT } from '../rate-limit/rules/staged-rules.js';
import { Exchange, type ExchangeServices } from './exchange.js';
import type { HandlerPlan, HandlerRef } from './handler-plan.js';
import { rawRequest, setHeader, type Request, type Response } from './messages.js';
import type { Gate, Next } from './platform.js';
import type { Refusals } from './refusals.js';
import { exceedsBodyLimit } from './server-limits.js';

export interface GateServices extends ExchangeServices {
  readonly context: FeatureContext;
  readonly refusals: Refusals;
  readonly overload: OverloadGate | undefined;
  readonly bodyLimit: number | undefined;
}

/** Refuses at the door: during shutdown, under overload, by early rules, and by body size. */
export class EarlyGate implements Gate {
  private readonly hasWork: boolean;

  constructor(
    private readonly services: GateServices,
    readonly planOf: (handler: HandlerRef | undefined) => HandlerPlan,
    hasRules: boolean,
  ) {
    this.hasWork = hasRules || services.overload !== undefined || services.bodyLimit !== undefined;
  }

  get isActive(): boolean {
    return this.hasWork || this.isShuttingDown;
  }

  pass(plan: HandlerPlan, request: Request, response: Response, next: Next): void {
    const shed = plan.operational ? undefined : this.shed(plan, request, response);
    if (shed) {
      this.services.refusals.send(shed, request, response);
      return;
    }
    let decision: MaybePromise<Refusal | undefined>;
    try {
      if (plan.rules.all.length > 0) decision = this.decide(plan, request, response);
    } catch (error) {
      next(error);
      return;
    }
    if (!isThenable(decision)) {
      this.answer(decision, request, response, next);
      return;
    }
    decision
      .then((refusal) => {
        this.answer(refusal, request, response, next);
      })
      .catch(next);
  }

  private get isShuttingDown(): boolean {
    const { phase } = this.services.context.lifecycle;
    return phase === 'draining' || phase === 'closed';
  }

  private shed(
    { priority }: HandlerPlan,
    request: Request,
    response: Response,
  ): OverloadedError | undefined {
    const { overload, context } = this.services;
    if (this.isShuttingDown) {
      context.events.refused('shutdown', 'shutting_down');
      if (rawRequest(request).httpVersionMajor === 1) setHeader(response, 'connection', 'close');
      return new OverloadedError('shutting_down', 'shutdown');
    }
    if (!overload || overload.admits(priority)) return undefined;
    return new OverloadedError('overloaded', 'overload', overload.retryAfterMs);
  }

  private decide(
    plan: HandlerPlan,
    request: Request,
    response: Response,
  ): MaybePromise<Refusal | undefined> {
    // No guard will run on a path that Nest does not route, so all of its rules are due now.
    const point = plan.handler ? POINT.early : POINT.afterGuards;
    return new Exchange(this.services, plan, request, response).decideUpTo(point);
  }

  private answer(
    refusal: Refusal | undefined,
    request: Request,
    response: Response,
    next: Next,
  ): void {
    if (refusal) this.services.refusals.sendLimited(refusal, request, response);
    else if (!this.refusesBody(request, response)) next();
  }

  private refusesBody(request: Request, response: Response): boolean {
    const { bodyLimit, refusals } = this.services;
    if (bodyLimit === undefined) return false;
    const refuse = (): void => {
      const message = `The request body is larger than ${bodyLimit} bytes`;
      refusals.sendEarly(
        413,
        { statusCode: 413, error: 'payload_too_large', message },
        request,
        response,
      );
    };
    const isTooLarge = exceedsBodyLimit(rawRequest(request), bodyLimit, refuse);
    if (isTooLarge) refuse();
    return isTooLarge;
  }
}
