import { HttpException, type ExecutionContext } from '@nestjs/common';
import { ExecutionContextHost } from '@nestjs/core/helpers/execution-context-host.js';
import { Cancellation } from '../../../core/calls/cancellation.js';
import { isRefusal, type ResilienceError } from '../../../core/errors.js';
import type { MaybePromise } from '../../../core/maybe-promise.js';
import type { RateLimits } from '../../../policies/rate-limit/rate-limits.js';
import type { Refusal } from '../../../policies/rate-limit/rules/refusal.js';
import { StagedLedger, type Point } from '../../../policies/rate-limit/rules/staged-rules.js';
import type { Subject } from '../../../policies/rate-limit/rules/subject.js';
import type { ClientAddress } from './client-address.js';
import { methodOf, type HandlerPlan } from '../handler-plan.js';
import { rawResponse, setHeaders, type Request, type Response } from './messages.js';
import type { RateLimitHeaders } from './rate-limit-headers.js';

const EXCHANGE = Symbol('exchange');
const CLIENT_CLOSED_REQUEST = 499;

export interface ExchangeServices {
  readonly rateLimits: RateLimits;
  readonly clientAddress: ClientAddress;
  readonly headers: RateLimitHeaders;
}

/** What the library knows of one HTTP request and its response. */
export class Exchange implements Subject {
  /** The refusal that the response is being made from. */
  refusedWith: ResilienceError | undefined;
  context: ExecutionContext | undefined;
  private readonly ledger: StagedLedger;
  /** The charges that the headers describe. */
  private shown: unknown;
  private disconnect: Cancellation | undefined;
  private settlesOnFinish = false;
  private readonly peer: string | undefined;

  constructor(
    private readonly services: ExchangeServices,
    public plan: HandlerPlan,
    private readonly request: Request,
    private readonly response: Response,
  ) {
    this.ledger = new StagedLedger(services.rateLimits, this, plan.rules);
    this.shown = this.ledger.charges;
    // A closed socket forgets its address, and hanging up must not change whose quota is spent.
    this.peer = request.socket.remoteAddress;
    (request as Request & { [EXCHANGE]?: Exchange })[EXCHANGE] = this;
  }

  static of(request: unknown): Exchange | undefined {
    return (request as { [EXCHANGE]?: Exchange } | null | undefined)?.[EXCHANGE];
  }

  /** Charges the rules that are due by `point`, and writes their headers if they admit it. */
  decideUpTo(point: Point): MaybePromise<Refusal | undefined> {
    if (this.isPreflight()) return undefined;
    const decision = this.ledger.decideUpTo(point);
    return decision instanceof Promise ? decision.then(this.show.bind(this)) : this.show(decision);
  }

  /** For a request that is turned away after all. */
  refundAll(): void {
    this.ledger.release(() => true);
  }

  reroute(plan: HandlerPlan): void {
    this.plan = plan;
    this.ledger.switchTo(plan.rules);
  }

  args(): readonly unknown[] {
    const { handler } = this.plan;
    this.context ??= new ExecutionContextHost(
      [this.request, this.response],
      handler?.owner,
      handler && (methodOf(handler) as () => unknown),
    );
    return [this.request, this.context];
  }

  address(): string | undefined {
    return this.services.clientAddress.of(this.peer, this.request.headers);
  }

  user(): unknown {
    // On Fastify, middleware sees only the raw request.
    return this.request.user ?? (this.request.raw as Partial<Request> | undefined)?.user;
  }

  header(name: string): unknown {
    return this.request.headers[name];
  }

  /** Fires when the client goes away before its answer. */
  cancellation(): Cancellation {
    if (this.disconnect) return this.disconnect;
    const disconnect = (this.disconnect = new Cancellation());
    const response = rawResponse(this.response);
    const onClose = (): void => {
      if (response.writableEnded) return;
      disconnect.cancel(new HttpException('The client went away', CLIENT_CLOSED_REQUEST));
    };
    if (response.destroyed || this.request.socket.destroyed) onClose();
    else response.once('close', onClose);
    return disconnect;
  }

  private show(refusal: Refusal | undefined): Refusal | undefined {
    const { headers } = this.services;
    const { charges } = this.ledger;
    if (!refusal && charges !== this.shown) setHeaders(this.response, headers.ofAdmitted(charges));
    this.shown = charges;
    if (!this.settlesOnFinish && this.ledger.isOpen) this.settleOnFinish();
    return refusal;
  }

  private settleOnFinish(): void {
    this.settlesOnFinish = true;
    const response = rawResponse(this.response);
    const disconnect = this.cancellation();
    response.once('finish', () => {
      if (disconnect.cancelled) return;
      if (isRefusal(this.refusedWith)) this.ledger.settle('refused');
      else this.ledger.settle(response.statusCode >= 400 ? 'failure' : 'success');
    });
  }

  private isPreflight(): boolean {
    const { method, headers } = this.request;
    return (
      method === 'OPTIONS' && 'origin' in headers && 'access-control-request-method' in headers
    );
  }
}
