import type { Type } from '@nestjs/common';
import type { Module } from '@nestjs/core/injector/module.js';
import type { Observable } from 'rxjs';
import type { Origin } from '../../core/calls/background.js';
import type { CallRequest, CostMeter } from '../../core/calls/call.js';
import type { AnswerMark, CallerContext } from '../../core/calls/propagation.js';
import type { Cancellation } from '../../core/cancellation.js';
import type { MaybePromise } from '../../core/maybe-promise.js';
import type { PriorityLevel } from '../../core/priority.js';
import type { RouteAdmission } from '../../policies/admission/route-admission.js';
import type { Refusal } from '../../policies/rate-limit/rules/refusal.js';
import type { Rule, Subject } from '../../policies/rate-limit/rules/rule.js';
import {
  stageRules,
  type StagedRules,
  type Point,
} from '../../policies/rate-limit/rules/staged-rules.js';
import type { Transport } from '../internals/metadata.js';
import type { Precheck } from './http/precheck.js';

/** A handler of one class. It is the same object in every application. */
export interface HandlerRef {
  readonly owner: Type<object>;
  readonly key: string;
}

/** A handler that Nest will call, and the module that resolves its guards. */
export interface DiscoveredHandler {
  readonly handler: HandlerRef;
  readonly module: Module;
  readonly transports: readonly Transport[];
  readonly isDecorated: boolean;
}

/** What one application decided at boot about a handler. */
export interface HandlerPlan {
  readonly handler: HandlerRef | undefined;
  /** Such as `Orders.create`. */
  readonly name: string;
  /** Set for an event, whose sender cannot be told of a refusal. */
  readonly origin: Origin | undefined;
  readonly rules: StagedRules;
  /** Its own, which wins over a caller's. */
  readonly priority: PriorityLevel | undefined;
  /** Its own deadline, or else the module's. It is `Infinity` with none. */
  readonly deadlineMs: number;
  /** Whether anything of ours runs around the method itself. */
  readonly isWrapped: boolean;
  /** A health or metrics route, which answers under overload and during shutdown. */
  readonly operational: boolean;
  readonly isRoute: boolean;
  /** Whether the handler runs in an async context, which costs every promise of the process. */
  readonly needsContext: boolean;
  readonly answersAccepted: boolean;
  /** Whether its calls are stored, and so may run in another process. */
  readonly isDurable: boolean;
  /** Set on a route with a deadline, unless it is to admit everything. */
  readonly admission?: RouteAdmission | undefined;
  readonly precheck: Precheck | undefined;
  /** Whether the handler has the response, and may write to it. */
  readonly takesResponse: boolean;
  /** Whether it must, since Nest drops what it returns. */
  readonly answersByHand: boolean;
  readonly isSse: boolean;
  /** An event stream by GET, which may never end, and whose client connects again by itself. */
  readonly isFeed?: boolean;
  /** Whether a hang-up could cut it between two steps: it is no read or stream, and takes no signal. */
  readonly isWrite: boolean;
}

export function unroutedPlan(rules: readonly Rule[]): HandlerPlan {
  return {
    handler: undefined,
    name: '',
    origin: undefined,
    rules: stageRules(rules),
    priority: undefined,
    deadlineMs: Infinity,
    isWrapped: false,
    operational: false,
    isRoute: false,
    needsContext: false,
    answersAccepted: false,
    isDurable: false,
    precheck: undefined,
    takesResponse: false,
    answersByHand: false,
    isSse: false,
    isWrite: false,
  };
}

const HANDLER_REF = 'nestjs-breakwater:handler';

/** Nest copies a handler's metadata to what it gives the adapter, so the mark travels with it. */
export function markHandler(owner: Type<object>, key: string, method: object): HandlerRef {
  const marked = handlerRefOf(method);
  if (marked?.owner === owner && marked.key === key) return marked;
  const handler = { owner, key };
  Reflect.defineMetadata(HANDLER_REF, handler, method);
  return handler;
}

export function handlerRefOf(method: object): HandlerRef | undefined {
  return Reflect.getMetadata(HANDLER_REF, method) as HandlerRef | undefined;
}

export function methodOf({ owner, key }: HandlerRef): object {
  return Reflect.get(owner.prototype as object, key) as object;
}

/** One request or message on its way to a handler, as the guards and the interceptor see it. */
export interface HandlerState extends Subject, CallRequest {
  address(): string | undefined;
  user(): unknown;
  /** Fires when the client goes away before its answer. */
  hangUp(): Cancellation;
  /** What a trusted caller, or the transport, has said of its time and its priority. */
  caller(): CallerContext | undefined;
  /** Tells a trusted caller something of a failure. */
  markAnswer?(mark: AnswerMark): void;
  /** Charges the rules that are due by `point`, and writes their headers. */
  decideUpTo(point: Point): MaybePromise<Refusal | undefined>;
  /** Every guard and interceptor has let it through. Gives its meter, if a rule takes reports. */
  began(): CostMeter | undefined;
  /** Fulfils when its response has been sent, or its client has left. */
  over?(): Promise<void>;
  /** A policy has refused it, and the handler never ran. */
  turnedAway?(): void;
  /** Runs a handler that a policy may hold up or refuse, for a transport that has a part in that. */
  attend?(handle: () => Observable<unknown>): Observable<unknown>;
  /** The handler has given a value, which may be one of many. */
  gave(value: unknown): void;
  /** Its stream is no longer read. */
  left(): void;
  /** The handler has given its result, or the last value of its stream. */
  succeeded(result: unknown): void;
  /** Gives the error to throw in place of `error`. After some output, no charge is given back. */
  failed(error: unknown, hasOutput?: boolean): unknown;
}
