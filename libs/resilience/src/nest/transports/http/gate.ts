import { CONTEXT_HEADER, type CallerContext } from '../../../core/calls/propagation.js';
import type { PriorityLevel } from '../../../core/priority.js';
import { OverloadedError, type ResilienceError } from '../../../core/errors.js';
import type { OverloadGate } from '../../../policies/overload/overload-gate.js';
import type { Refusal } from '../../../policies/rate-limit/rules/refusal.js';
import { POINT } from '../../../policies/rate-limit/rules/staged-rules.js';
import type { HandlerPlan, HandlerRef } from '../handler-plan.js';
import type { Floods } from './floods.js';
import {
  answerOf,
  isUpload,
  rawRequest,
  unsent,
  whenOver,
  type Answer,
  type Request,
  type Response,
} from './messages.js';
import { BAN, bannedError } from './refusals.js';
import { RequestState, type RequestServices } from './request-state.js';
import { exceedsBodyLimit } from './server-limits.js';

const UNDER_WAY = { low: 'normal', normal: 'high', high: 'high', critical: 'critical' } as const;

export type Next = (error?: unknown) => void;

export interface GateSettings {
  readonly overload: OverloadGate | undefined;
  readonly bodyLimit: number | undefined;
  readonly hasLimitedRoute: boolean;
  readonly hasProtectedRoute: boolean;
  /** Resolvers find their response through the state of its request. */
  readonly hasProtectedResolver: boolean;
}

/** Refuses before the body is read: by a ban, at shutdown, under overload, by rules and by size, and an upload that its route would refuse. */
export class Gate {
  private readonly isAlwaysActive: boolean;

  constructor(
    private readonly services: RequestServices,
    private readonly floods: Floods,
    /** With no handler, the plan of a path that Nest does not route. */
    readonly planOf: (handler: HandlerRef | undefined) => HandlerPlan,
    private readonly settings: GateSettings,
  ) {
    this.isAlwaysActive =
      settings.hasLimitedRoute ||
      settings.hasProtectedRoute ||
      planOf(undefined).rules.all.length > 0 ||
      settings.overload !== undefined ||
      settings.bodyLimit !== undefined ||
      settings.hasProtectedResolver;
  }

  /** Whether any request can be refused at present. */
  get isActive(): boolean {
    return this.isAlwaysActive || this.isShuttingDown || this.services.bans.hasAddresses;
  }

  /** Answers the request, or calls `next`. */
  pass(plan: HandlerPlan, request: Request, response: Response, next: Next): void {
    if (this.services.bans.hasAddresses && this.refusesBanned(plan, request, response)) return;
    // A preflight is charged by a guard, and so only if it reaches a handler.
    const hasRules = plan.rules.all.length > 0 && !isPreflight(request);
    // A client over its limit must not use up the admissions that shedding leaves for the others.
    const shedsLast =
      hasRules && !this.isShuttingDown && this.settings.overload?.isShedding === true;
    if (!shedsLast && this.sheds(plan, request, response)) return;

    const needsState = hasRules || (this.settings.hasProtectedResolver && !plan.handler);
    const state = needsState ? new RequestState(this.services, plan, request, response) : undefined;
    // No guard will run on a path that Nest does not route, so all of its rules are due now.
    const point = plan.handler ? POINT.early : POINT.afterGuards;
    const decision = hasRules ? state?.decideUpTo(point) : undefined;
    const conclude = (refusal: Refusal | undefined): void => {
      if (refusal) this.refuseLimited(refusal, plan, request, response);
      else if (shedsLast && this.sheds(plan, request, response)) state?.refundAll();
      else if (this.refusesUpload(plan, request, response)) state?.refundAll();
      else if (!this.refusesBody(request, response)) next();
    };
    // Rules in memory decide at once, which keeps a refusal the cheapest thing that the service does.
    if (decision instanceof Promise) decision.then(conclude).catch(next);
    else conclude(decision);
  }

  private get isShuttingDown(): boolean {
    return this.services.environment.draining.isCancelled;
  }

  private refusesBanned(plan: HandlerPlan, request: Request, response: Response): boolean {
    const { bans, clientAddress, environment } = this.services;
    const address = clientAddress.of(request.socket.remoteAddress, request.headers);
    const leftMs = plan.operational ? 0 : bans.addressMs(address);
    if (leftMs === 0) return false;
    this.settings.overload?.countLimited();
    const answer = this.refuse(bannedError(leftMs, environment), request, response);
    const count = (): void => {
      environment.events.refused(BAN, 'rate_limited');
      this.noteLimited(BAN);
    };
    const grounds = { address, waitMs: () => bans.addressMs(address), count };
    this.floods.note(grounds, rawRequest(request), response, answer);
    return true;
  }

  private sheds(plan: HandlerPlan, request: Request, response: Response): boolean {
    if (plan.operational) return false;
    const { overload } = this.settings;
    if (this.isShuttingDown) {
      this.services.environment.events.refused('shutdown', 'shutting_down');
      if (rawRequest(request).httpVersionMajor === 1)
        unsent(response)?.setHeader('connection', 'close');
      this.refuse(new OverloadedError('shutting_down', 'shutdown'), request, response);
      return true;
    }
    if (!overload) return false;
    if (overload.admits(this.priorityOf(plan, request, response))) {
      whenOver(request, response, overload.requestEnded);
      return false;
    }
    const error = new OverloadedError('overloaded', 'overload', overload.retryAfterMs);
    this.refuse(error, request, response);
    return true;
  }

  /** A request that has had calls answered goes before a new one, so that their work is not wasted. */
  private priorityOf(plan: HandlerPlan, request: Request, response: Response): PriorityLevel {
    const caller = this.callerOf(plan, request, response);
    const priority = plan.priority ?? caller?.priority ?? 'normal';
    return caller?.answered ? UNDER_WAY[priority] : priority;
  }

  private callerOf(
    plan: HandlerPlan,
    request: Request,
    response: Response,
  ): CallerContext | undefined {
    if (request.headers[CONTEXT_HEADER] === undefined) return undefined;
    return (
      RequestState.of(request) ?? new RequestState(this.services, plan, request, response)
    ).caller();
  }

  /** A small body costs little to read, so its request meets the app's guards and filters first. */
  private refusesUpload({ precheck }: HandlerPlan, request: Request, response: Response): boolean {
    const error = isUpload(request) ? precheck?.refusal() : undefined;
    if (error) this.refuse(error, request, response);
    return error !== undefined;
  }

  private refuse(error: ResilienceError, request: Request, response: Response): Answer {
    const { environment, refusals } = this.services;
    environment.tracer?.current()?.refused(error);
    // It says only that nothing ran, so it needs no trust.
    const mark = CONTEXT_HEADER in request.headers ? { [CONTEXT_HEADER]: 'unrun' } : undefined;
    const answer = refusals.answerTo(error, request, mark);
    refusals.send(answer, request, response);
    return answer;
  }

  private refuseLimited(
    refusal: Refusal,
    plan: HandlerPlan,
    request: Request,
    response: Response,
  ): void {
    const { rateLimits, refusals } = this.services;
    const { charge, storeUnavailable } = refusal;
    const { identity, settings } = charge.policy;
    this.noteLimited(identity.publicName, storeUnavailable);
    const answer = refusals.answerToLimit(refusal, request);
    refusals.send(answer, request, response);

    // A function option may decide otherwise for the same request.
    const rule = plan.rules.all.find(({ policy }) => policy === charge.policy);
    if (storeUnavailable || rule?.hasFunction !== false) return;
    const grounds = {
      address: RequestState.of(request)?.address(),
      keyHeader: typeof settings.key === 'object' ? settings.key.header : undefined,
      waitMs: () => rateLimits.stillRefuses(charge),
      count: () => {
        rateLimits.countRefusal(charge);
        this.noteLimited(identity.publicName);
      },
    };
    this.floods.note(grounds, rawRequest(request), response, answer);
  }

  private noteLimited(policy: string, storeUnavailable = false): void {
    this.settings.overload?.countLimited();
    this.services.environment.tracer
      ?.current()
      ?.refused({ policy, code: storeUnavailable ? 'store_unavailable' : 'rate_limited' });
  }

  private refusesBody(request: Request, response: Response): boolean {
    const { bodyLimit } = this.settings;
    if (bodyLimit === undefined) return false;
    const { refusals } = this.services;
    const refuse = (): void => {
      const message = `The request body is larger than ${bodyLimit} bytes`;
      const body = { statusCode: 413, error: 'payload_too_large', message };
      refusals.send(answerOf(body.statusCode, JSON.stringify(body)), request, response);
    };
    const isTooLarge = exceedsBodyLimit(rawRequest(request), bodyLimit, refuse);
    if (isTooLarge) refuse();
    return isTooLarge;
  }
}

function isPreflight(request: Request): boolean {
  if (request.method !== 'OPTIONS') return false;
  return 'origin' in request.headers && 'access-control-request-method' in request.headers;
}
