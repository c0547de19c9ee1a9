import type { ArgumentsHost, ExecutionContext } from '@nestjs/common';
import { ResilienceError } from '../../core/errors.js';
import type { MaybePromise } from '../../core/maybe-promise.js';
import { toError, type Refusal } from '../../policies/rate-limit/rules/refusal.js';
import { idOf } from '../../policies/rate-limit/rules/rule.js';
import { POINT } from '../../policies/rate-limit/rules/staged-rules.js';
import {
  handlerRefOf,
  type HandlerPlan,
  type HandlerRef,
  type HandlerState,
} from './handler-plan.js';
import type { Request, Response } from './http/messages.js';
import { bannedError } from './http/refusals.js';
import { RequestState, type RequestServices } from './http/request-state.js';
import { MessageState, type MessageTransport } from './message-state.js';
import { HANDLER_LIMITS, type GuardPoint } from './rate-limit.guard.js';

/** What guards and interceptors share: from a Nest execution context to its plan and its state. */
export class HandlerLimits {
  readonly token = HANDLER_LIMITS;
  /** By the type of their execution contexts. */
  readonly transports = new Map<string, MessageTransport>();
  private readonly plans = new WeakMap<object, HandlerPlan | undefined>();
  /** By the argument list, which is the one object that all of a call's contexts share. */
  private readonly messages = new WeakMap<object, MessageState>();

  constructor(
    readonly services: RequestServices,
    private readonly planOfHandler: (handler: HandlerRef) => HandlerPlan,
    /** Whether a handler could call a protected method, which must then know of an event. */
    readonly protectsProviders: boolean,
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

  stateOf(context: ExecutionContext, plan: HandlerPlan): HandlerState {
    if (context.getType() === 'http') return this.requestOf(context, plan);
    const args = context.getArgs();
    const state =
      this.messages.get(args) ??
      new MessageState(this.services, plan, context, this.transportOf(context));
    this.messages.set(args, state);
    return state;
  }

  transportOf(host: ArgumentsHost): MessageTransport | undefined {
    return this.transports.get(host.getType());
  }

  /** Decides every rule that is due by `point` and has not been decided. Throws a refusal. */
  enforce(context: ExecutionContext, point: GuardPoint): MaybePromise<true> {
    const plan = this.planOf(context);
    if (!plan || plan.rules.all.length === 0) return true;
    const state = this.stateOf(context, plan);
    const bannedMs = this.bannedMs(state, plan, point);
    if (bannedMs > 0) this.refuse(state, bannedError(bannedMs, this.services.environment));
    const decision = state.decideUpTo(POINT[point]);
    if (!(decision instanceof Promise)) return this.conclude(state, decision);
    return decision.then(
      (refusal) => this.conclude(state, refusal),
      (error: unknown) => this.refuse(state, error),
    );
  }

  /** Waits for the slot of a route that takes it ahead of its call. Throws a refusal. */
  async reserve(context: ExecutionContext): Promise<void> {
    const plan = this.planOf(context);
    if (!plan?.precheck?.reserves || context.getType() !== 'http') return;
    const state = this.requestOf(context, plan);
    await plan.precheck
      .reserve(state, plan.deadlineMs)
      .catch((error: unknown) => this.refuse(state, error));
  }

  private requestOf(context: ExecutionContext, plan: HandlerPlan): RequestState {
    const [request, response] = context.getArgs<[Request, Response]>();
    const known = RequestState.of(request);
    return (known ?? new RequestState(this.services, plan, request, response)).reach(plan, context);
  }

  private bannedMs(state: HandlerState, plan: HandlerPlan, point: GuardPoint): number {
    const { bans } = this.services;
    if (point === 'beforeGuards') {
      // The gate sees to routes. A socket may have been open since before its ban.
      return bans.hasAddresses && !plan.isRoute ? bans.addressMs(state.address()) : 0;
    }
    const isByUser =
      bans.hasUsers && plan.rules.all.some(({ policy }) => policy.settings.key === 'user');
    return isByUser ? bans.userMs(idOf(state.user())) : 0;
  }

  private conclude(state: HandlerState, refusal: Refusal | undefined): true {
    return refusal ? this.refuse(state, toError(refusal)) : true;
  }

  private refuse(state: HandlerState, error: unknown): never {
    if (error instanceof ResilienceError) {
      this.services.environment.tracer?.current()?.refused(error);
    }
    throw state.failed(error);
  }
}
