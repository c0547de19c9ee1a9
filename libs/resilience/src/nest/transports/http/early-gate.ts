import type { Environment } from '../../../core/environment.js';
import type { OverloadGate } from '../../../policies/overload/overload-gate.js';
import { OverloadedError } from '../../../core/errors.js';
import type { MaybePromise } from '../../../core/maybe-promise.js';
import type { Refusal } from '../../../policies/rate-limit/rules/refusal.js';
import { POINT } from '../../../policies/rate-limit/rules/staged-rules.js';
import { Exchange, type ExchangeServices } from './exchange.js';
import type { HandlerPlan, HandlerRef } from '../handler-plan.js';
import { rawRequest, setHeaders, type Request, type Response } from './messages.js';
import type { Gate, Next } from './platform.js';
import type { Refusals } from './refusals.js';
import { exceedsBodyLimit } from './server-limits.js';

export interface GateServices extends ExchangeServices {
  readonly context: Environment;
  readonly refusals: Refusals;
  readonly overload: OverloadGate | undefined;
  readonly bodyLimit: number | undefined;
}

/** Refuses at the door: during shutdown, under overload, by early rules, and by body size. */
export class EarlyGate implements Gate {
  private readonly alwaysCoversEveryRoute: boolean;

  constructor(
    private readonly services: GateServices,
    readonly planOf: (handler: HandlerRef | undefined) => HandlerPlan,
    private readonly hasLimitedRoute: boolean,
  ) {
    const { overload, bodyLimit } = services;
    this.alwaysCoversEveryRoute =
      planOf(undefined).rules.all.length > 0 || overload !== undefined || bodyLimit !== undefined;
  }

  get isActive(): boolean {
    return this.hasLimitedRoute || this.coversEveryRoute;
  }

  get coversEveryRoute(): boolean {
    return this.alwaysCoversEveryRoute || this.isShuttingDown;
  }

  pass(plan: HandlerPlan, request: Request, response: Response, next: Next): void {
    const hasRules = plan.rules.all.length > 0;
    // A client over its limit must not use up the admissions that shedding leaves for the others.
    const shedsLast =
      hasRules && !this.isShuttingDown && this.services.overload?.isShedding === true;
    if (!shedsLast && this.sheds(plan, request, response)) return;

    const answer = (refusal: Refusal | undefined): void => {
      if (refusal) {
        this.services.overload?.countLimited();
        this.services.refusals.sendLimited(refusal, request, response);
      } else if (shedsLast && this.sheds(plan, request, response)) {
        Exchange.of(request)?.refundAll();
      } else if (!this.refusesBody(request, response)) {
        next();
      }
    };
    let decision: MaybePromise<Refusal | undefined>;
    try {
      if (hasRules) decision = this.decide(plan, request, response);
    } catch (error) {
      next(error);
      return;
    }
    if (decision instanceof Promise) decision.then(answer).catch(next);
    else answer(decision);
  }

  private get isShuttingDown(): boolean {
    const { phase } = this.services.context.lifecycle;
    return phase === 'draining' || phase === 'closed';
  }

  private sheds(plan: HandlerPlan, request: Request, response: Response): boolean {
    if (plan.operational) return false;
    const { overload, context, refusals } = this.services;
    if (this.isShuttingDown) {
      context.events.refused('shutdown', 'shutting_down');
      if (rawRequest(request).httpVersionMajor === 1) setHeaders(response, { connection: 'close' });
      refusals.send(new OverloadedError('shutting_down', 'shutdown'), request, response);
      return true;
    }
    if (!overload || overload.admits(plan.priority)) return false;
    refusals.send(
      new OverloadedError('overloaded', 'overload', overload.retryAfterMs),
      request,
      response,
    );
    return true;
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

  private refusesBody(request: Request, response: Response): boolean {
    const { bodyLimit, refusals } = this.services;
    if (bodyLimit === undefined) return false;
    const refuse = (): void => {
      const message = `The request body is larger than ${bodyLimit} bytes`;
      const body = { statusCode: 413, error: 'payload_too_large', message };
      refusals.sendEarly(body.statusCode, JSON.stringify(body), request, response);
    };
    const isTooLarge = exceedsBodyLimit(rawRequest(request), bodyLimit, refuse);
    if (isTooLarge) refuse();
    return isTooLarge;
  }
}
