import type { IncomingHttpHeaders } from 'node:http';
import type { ArgumentsHost, ExecutionContext } from '@nestjs/common';
import { defer, finalize, retry, type Observable } from 'rxjs';
import { Background } from '../../core/calls/background.js';
import type { CostMeter } from '../../core/calls/call.js';
import type { CallerContext } from '../../core/calls/propagation.js';
import { Cancellation } from '../../core/cancellation.js';
import { isRefusal, CallTimeoutError, ResilienceError } from '../../core/errors.js';
import { andThen, type MaybePromise } from '../../core/maybe-promise.js';
import type { PriorityLevel } from '../../core/priority.js';
import { toError, type Refusal } from '../../policies/rate-limit/rules/refusal.js';
import { StagedLedger, type Point } from '../../policies/rate-limit/rules/staged-rules.js';
import { UpstreamError } from '../../upstreams/upstream.error.js';
import type { HandlerPlan, HandlerState } from './handler-plan.js';
import { clientWentAway } from './http/messages.js';
import type { RequestServices, RequestState } from './http/request-state.js';
import { isInvalidInput } from './invalid-input.js';

/** A refusal may ask for an hour, but a circuit can be reset sooner, and brokers lose patience. */
const LONGEST_HOLD_MS = 30_000;

/** How long a broker's refused event is held before it is tried again. */
export function holdMsFor(refusal: ResilienceError): number {
  return Math.min(refusal.retryAfterSeconds * 1000, LONGEST_HOLD_MS);
}

/** A message that must wait in this process, since its broker cannot be asked to bring it later. */
export interface Delivery {
  /** Shows the broker that its consumer lives, until the function that it returns is called. */
  keepAlive(): () => void;
  /** Waits out a refusal. Gives false if the message is not to be tried again here. */
  pauseAfter(refusal: ResilienceError): Promise<boolean>;
}

/** Who sent a message. */
export interface Sender {
  /** The first argument of function options. */
  readonly request: unknown;
  readonly peer?: string | undefined;
  readonly headers?: IncomingHttpHeaders | undefined;
  /** The objects on which the app may have put `user`. */
  readonly holders?: readonly ({ user?: unknown } | undefined)[];
  /** The HTTP request that carries it. */
  readonly http?: RequestState | undefined;
  readonly delivery?: Delivery | undefined;
  /** Set by a broker's transport, which knows how long its message can wait. */
  readonly background?: Background | undefined;
}

/** What differs between GraphQL, WebSockets and microservices. */
export interface MessageTransport {
  senderOf(host: ArgumentsHost, plan: HandlerPlan): Sender;
  /** For a transport whose messages have headers of their own, or a deadline. */
  claimOf?(host: ArgumentsHost): { header: unknown; peer?: string | undefined; leftMs?: number };
  /** Calls back when the sender no longer wants an answer. */
  onHangUp?(host: ArgumentsHost, listener: () => void): void;
  /** Gives a refusal the form that reaches the sender. `plan` is known inside a handler. */
  refuse(error: ResilienceError, host: ArgumentsHost, plan?: HandlerPlan): Error;
}

/** One call of a GraphQL resolver, a WebSocket handler or a message handler. */
export class MessageState implements HandlerState {
  readonly hasResponded = false;
  readonly background: Background | undefined;
  private ledger: StagedLedger;
  private readonly sender: Sender;
  private disconnect: Cancellation | undefined;
  private hasEnded = false;

  constructor(
    private readonly services: RequestServices,
    private readonly plan: HandlerPlan,
    private readonly context: ExecutionContext,
    /** A context of a type that is not Nest's own has none. */
    private readonly transport: MessageTransport | undefined,
  ) {
    this.sender = transport?.senderOf(context, plan) ?? { request: context.getArgByIndex(0) };
    this.background = this.sender.background ?? (plan.origin && new Background(plan.origin));
    this.ledger = new StagedLedger(services.rateLimits, this, plan.rules);
  }

  decideUpTo(point: Point): MaybePromise<Refusal | undefined> {
    const { delivery } = this.sender;
    if (delivery) return this.decidePatiently(point, delivery);
    return andThen(this.ledger.decideUpTo(point), (refusal) => {
      this.sender.http?.showCarried(this.ledger.charges, refusal);
      return refusal;
    });
  }

  attend(handle: () => Observable<unknown>): Observable<unknown> {
    const { delivery } = this.sender;
    if (!delivery) return handle();
    const pause = async (error: unknown): Promise<void> => {
      if (!isRefusal(error) || !(await delivery.pauseAfter(error))) throw error;
    };
    return defer(() => defer(handle).pipe(retry({ delay: pause }), finalize(delivery.keepAlive())));
  }

  get priority(): PriorityLevel | undefined {
    return this.plan.priority ?? this.caller()?.priority;
  }

  began(): CostMeter | undefined {
    return this.ledger.beginHandler();
  }

  gave(value: unknown): void {
    this.ledger.gave(value);
  }

  left(): void {
    this.ledger.cut();
  }

  succeeded(result: unknown): void {
    this.hasEnded = true;
    this.ledger.succeeded(result);
    this.ledger.settle('success');
  }

  failed(error: unknown, hasOutput = false): unknown {
    this.hasEnded = true;
    if (isInvalidInput(error)) this.ledger.releaseEstimates();
    // A sender who hangs up keeps the charge, or that would be a free try.
    const hasLeft = this.disconnect?.isCancelled === true;
    if (hasLeft || error instanceof CallTimeoutError) this.ledger.cut();
    this.ledger.failed(error, hasLeft || hasOutput);
    if (!hasLeft) this.ledger.settleError(hasOutput ? undefined : error);
    const refusal = error instanceof UpstreamError ? error.asRefusal() : error;
    if (!(refusal instanceof ResilienceError)) return error;
    this.sender.http?.showRetryAfter(refusal);
    return this.transport?.refuse(refusal, this.context, this.plan) ?? error;
  }

  args(): readonly unknown[] {
    return [this.sender.request, this.context];
  }

  get isWrite(): boolean {
    return this.plan.isWrite;
  }

  caller(): CallerContext | undefined {
    const { http } = this.sender;
    const claim = this.transport?.claimOf?.(this.context);
    if (!claim) return http?.caller();
    const said = this.services.callers.contextOf({ ...claim, args: this.args.bind(this) });
    const { leftMs = Infinity } = claim;
    if (leftMs >= (said?.leftMs ?? Infinity)) return said;
    return { priority: undefined, answered: 0, ...said, leftMs, isAdvisory: false };
  }

  address(): string | undefined {
    const { http, peer, headers = {} } = this.sender;
    return http ? http.address() : this.services.clientAddress.of(peer, headers);
  }

  user(): unknown {
    return this.sender.holders?.find((holder) => holder?.user)?.user;
  }

  header(name: string): unknown {
    return this.sender.headers?.[name];
  }

  hangUp(): Cancellation {
    if (this.disconnect) return this.disconnect;
    const disconnect = (this.disconnect = new Cancellation());
    if (this.sender.http) disconnect.follow(this.sender.http.hangUp());
    this.transport?.onHangUp?.(this.context, () => {
      if (!this.hasEnded) disconnect.cancel(clientWentAway());
    });
    return disconnect;
  }

  streaming(): undefined {
    return undefined;
  }

  private async decidePatiently(point: Point, delivery: Delivery): Promise<Refusal | undefined> {
    const stop = delivery.keepAlive();
    try {
      for (;;) {
        const refusal = await this.ledger.decideUpTo(point);
        if (!refusal || !(await delivery.pauseAfter(toError(refusal)))) return refusal;
        this.ledger.release(() => true);
        this.ledger = new StagedLedger(this.services.rateLimits, this, this.plan.rules);
      }
    } finally {
      stop();
    }
  }
}
