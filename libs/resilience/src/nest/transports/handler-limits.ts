import type { ExecutionContext } from '@nestjs/common';
import { andThen, type MaybePromise } from '../../core/maybe-promise.js';
import type { Ledger } from '../../policies/rate-limit/rules/ledger.js';
import { toError } from '../../policies/rate-limit/rules/refusal.js';
import { POINT } from '../../policies/rate-limit/rules/staged-rules.js';
import type { GateServices } from './http/early-gate.js';
import { Exchange } from './http/exchange.js';
import { handlerRefOf, type HandlerPlan, type HandlerRef } from './handler-plan.js';
import { MessageCall } from './message-call.js';
import type { Request, Response } from './http/messages.js';
import type { GuardPoint } from './rate-limit.guard.js';
import type { TransportErrors } from './transport-errors.js';

/** What guards and interceptors share: from a Nest execution context to its plan and its state. */
export class HandlerLimits {
  private readonly plans = new Map<object, HandlerPlan | undefined>();
  /** By the argument list, which is the one object that all of a call's contexts share. */
  private readonly messageCalls = new WeakMap<object, MessageCall>();

  constructor(
    readonly services: GateServices,
    readonly transportErrors: TransportErrors,
    private readonly planOfHandler: (handler: HandlerRef) => HandlerPlan,
  ) {}

  planOf(context: ExecutionContext): HandlerPlan | undefined {
    const method = context.getHandler();
    let plan = this.plans.get(method);
    if (!plan && !this.plans.has(method)) {
      const handler = handlerRefOf(method);
      plan = handler && this.planOfHandler(handler);
      this.plans.set(method, plan);
    }
    return plan;
  }

  exchangeOf(context: ExecutionContext, plan: HandlerPlan): Exchange {
    const [request, response] = context.getArgs<[Request, Response]>();
    const exchange = Exchange.of(request) ?? new Exchange(this.services, plan, request, response);
    if (exchange.plan !== plan) exchange.reroute(plan);
    exchange.context = context;
    return exchange;
  }

  ledgerOfMessage(context: ExecutionContext): Ledger | undefined {
    return this.messageCalls.get(context.getArgs())?.ledger;
  }

  /** Decides every rule that is due by `point` and has not been decided. Throws a refusal. */
  enforce(context: ExecutionContext, point: GuardPoint): MaybePromise<true> {
    const plan = this.planOf(context);
    if (!plan || plan.rules.all.length === 0) return true;
    const type = context.getType();
    const decider =
      type === 'http' ? this.exchangeOf(context, plan) : this.messageOf(context, plan).ledger;
    return andThen(decider.decideUpTo(POINT[point]), (refusal) => {
      if (!refusal) return true;
      if (type !== 'http') throw this.transportErrors.convert(toError(refusal), type);
      const [request, response] = context.getArgs<[Request, Response]>();
      const error = this.services.refusals.errorFor(refusal, response);
      this.services.refusals.prepare(error, request, response);
      throw error;
    });
  }

  private messageOf(context: ExecutionContext, { rules }: HandlerPlan): MessageCall {
    const { rateLimits, clientAddress } = this.services;
    const args = context.getArgs();
    const call =
      this.messageCalls.get(args) ?? new MessageCall(context, rules, rateLimits, clientAddress);
    this.messageCalls.set(args, call);
    return call;
  }
}
