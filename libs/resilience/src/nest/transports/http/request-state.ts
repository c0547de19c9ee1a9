import { Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { HttpStatus, StreamableFile, type ExecutionContext } from '@nestjs/common';
import type { Bans } from '../../../control/bans.js';
import type { CostMeter } from '../../../core/calls/call.js';
import {
  CONTEXT_HEADER,
  type AnswerMark,
  type CallerContext,
} from '../../../core/calls/propagation.js';
import { Cancellation } from '../../../core/cancellation.js';
import { ResilienceConfigError } from '../../../core/config-error.js';
import type { Environment } from '../../../core/environment.js';
import { CallTimeoutError, isRefusal, ResilienceError } from '../../../core/errors.js';
import type { MaybePromise } from '../../../core/maybe-promise.js';
import type { PriorityLevel } from '../../../core/priority.js';
import type { Charge } from '../../../policies/rate-limit/charge.js';
import type { RateLimits } from '../../../policies/rate-limit/rate-limits.js';
import type { Refusal } from '../../../policies/rate-limit/rules/refusal.js';
import { StagedLedger, type Point } from '../../../policies/rate-limit/rules/staged-rules.js';
import type { Callers } from '../callers.js';
import type { HandlerPlan, HandlerState } from '../handler-plan.js';
import { isInvalidInput } from '../invalid-input.js';
import { discardUploads, executionContextOf } from '../../internals/handlers.js';
import type { ClientAddress } from './client-address.js';
import {
  clientWentAway,
  cut,
  rawResponse,
  unsent,
  whenOver,
  type Request,
  type Response,
} from './messages.js';
import type { RateLimitHeaders } from './rate-limit-headers.js';
import type { Refusals } from './refusals.js';

/** The request's property that holds its state. */
export const STATE = Symbol('requestState');

/** How long a fallback has to begin an answer of its own, once it has returned. */
const LATE_ANSWER_MS = 1000;

export interface RequestServices {
  readonly environment: Environment;
  readonly rateLimits: RateLimits;
  readonly bans: Bans;
  readonly clientAddress: ClientAddress;
  readonly callers: Callers;
  readonly headers: RateLimitHeaders;
  readonly refusals: Refusals;
}

/** What the library knows of one HTTP request and its response. */
export class RequestState implements HandlerState {
  private readonly ledger: StagedLedger;
  private readonly peer: string | undefined;
  private context: ExecutionContext | undefined = undefined;
  /** The charges that the headers describe. */
  private shown: unknown;
  /** The latest charge of each rule of the resolvers that it has run. */
  private carried: Map<unknown, Charge> | undefined = undefined;
  private retryAfterSeconds = 0;
  private hasBegun = false;
  private isRefused = false;
  private disconnect: Cancellation | undefined = undefined;
  private settlesOnFinish = false;

  constructor(
    private readonly services: RequestServices,
    public plan: HandlerPlan,
    private readonly request: Request,
    private readonly response: Response,
  ) {
    this.ledger = new StagedLedger(services.rateLimits, this, plan.rules);
    this.shown = this.ledger.charges;
    // A closed socket forgets its address, and hanging up must not change whose quota is spent.
    this.peer = request.socket.remoteAddress;
    (request as Request & { [STATE]?: RequestState })[STATE] = this;
  }

  static of(request: unknown): RequestState | undefined {
    return (request as { [STATE]?: RequestState | null } | null | undefined)?.[STATE] ?? undefined;
  }

  /** It has been routed, perhaps elsewhere than the gate foresaw. */
  reach(plan: HandlerPlan, context?: ExecutionContext): this {
    this.context = context;
    if (plan !== this.plan) this.ledger.switchTo((this.plan = plan).rules);
    return this;
  }

  decideUpTo(point: Point): MaybePromise<Refusal | undefined> {
    const decision = this.ledger.decideUpTo(point);
    return decision instanceof Promise ? decision.then(this.show.bind(this)) : this.show(decision);
  }

  /** For a request that is turned away after all. */
  refundAll(): void {
    this.ledger.release(() => true);
  }

  get priority(): PriorityLevel | undefined {
    return this.plan.priority ?? this.caller()?.priority;
  }

  began(): CostMeter | undefined {
    this.hasBegun = true;
    const meter = this.ledger.beginHandler();
    if (this.ledger.isOpen && !this.settlesOnFinish) this.settleOnFinish();
    if (this.disconnect?.isCancelled) this.ledger.cut();
    return meter;
  }

  gave(value: unknown): void {
    if (!isByteStream(value)) this.ledger.gave(value);
  }

  left(): void {
    this.ledger.cut();
  }

  turnedAway(): void {
    this.markAnswer('unrun');
    discardUploads(this.request);
  }

  succeeded(result: unknown): void {
    if (this.plan.answersAccepted) {
      // A fallback may have answered in the job's place.
      if ('jobId' in Object(result)) this.response.statusCode = HttpStatus.ACCEPTED;
    }
    const { ledger, plan } = this;
    if (plan.answersAccepted || isByteStream(result)) ledger.end();
    else if (this.response.statusCode >= 500) ledger.failedSilently();
    else ledger.succeeded(result);
    if (ledger.isOpen) this.showAdmitted(ledger.charges);
  }

  failed(error: unknown, hasOutput = false): unknown {
    if (isInvalidInput(error)) this.hasBegun = false;
    const hasLeft = this.disconnect?.isCancelled === true;
    // Work that a timeout has answered for may still be running.
    if (error instanceof CallTimeoutError) this.ledger.cut();
    this.ledger.failed(error, hasLeft || hasOutput || this.hasResponded);
    if (error instanceof ResilienceError) {
      if (!hasOutput) this.noteRefusal(error);
      this.services.refusals.prepare(error, this.request, this.response);
    }
    // An abort that the client caused by leaving is no error of the app's, to be logged.
    if (this.disconnect?.isCancelled) return isAbort(error) ? this.disconnect.reason : error;
    if (this.hasResponded) cut(this.response);
    return error;
  }

  /** Our own refusal is not the client's failure. */
  noteRefusal(error: ResilienceError): void {
    this.isRefused = isRefusal(error);
  }

  /** Adds a resolver's rules to the headers. Once one has refused, they describe that rule. */
  showCarried(charges: readonly Charge[], refusal: Refusal | undefined): void {
    if (refusal) {
      const isLongest = refusal.charge.retryAfterMs > (this.retryAfterSeconds - 1) * 1000;
      if (isLongest) this.showRefused(refusal);
    } else if (charges.length > 0 && this.retryAfterSeconds === 0) {
      this.carried ??= new Map(this.ledger.charges.map((charge) => [charge.policy, charge]));
      for (const charge of charges) this.carried.set(charge.policy, charge);
      this.showAdmitted([...this.carried.values()]);
    }
  }

  showRetryAfter({ retryAfterSeconds }: ResilienceError): void {
    this.retryAfterSeconds = Math.max(this.retryAfterSeconds, retryAfterSeconds);
    unsent(this.response)?.setHeader('retry-after', `${this.retryAfterSeconds}`);
  }

  /** Nest begins an event stream before its first event, and reports an error as an event. */
  get hasResponded(): boolean {
    return !this.plan.isSse && rawResponse(this.response).headersSent;
  }

  streaming(result: unknown): Promise<unknown> | undefined {
    const source = result instanceof StreamableFile ? result.getStream() : result;
    if (!(source instanceof Readable) && !this.plan.takesResponse) return undefined;
    const response = rawResponse(this.response);
    if (response.writableEnded) return undefined;
    // Its slot is about to be another's, so the source must not stay open.
    if (source instanceof Readable) this.hangUp().onCancel(() => source.destroy());
    return this.over();
  }

  over(): Promise<void> {
    return new Promise((resolve) => {
      whenOver(this.request, this.response, resolve);
    });
  }

  /** A fallback may answer a moment later, as `sendFile` does, and may return the response. */
  async wouldLose(answer: unknown): Promise<boolean> {
    const { plan, response } = this;
    const raw = rawResponse(response);
    const isAnswering = (): boolean => this.hasResponded || raw.listenerCount('unpipe') > 0;
    if (!plan.answersByHand || isAnswering()) return false;
    const isValue = answer !== undefined && answer !== response && answer !== raw;
    if (!isValue) await Promise.race([this.over(), sleep(LATE_ANSWER_MS, 0, { ref: false })]);
    if (isAnswering()) return false;
    const cause =
      'its fallback sent nothing, and Nest drops what it returns on a handler with @Res() or @Next(), ' +
      'so the client got the error instead. Send it through the response, or use passthrough: true';
    this.services.environment.events.failed(plan.name, new ResilienceConfigError(plan.name, cause));
    return true;
  }

  args(): readonly unknown[] {
    this.context ??= executionContextOf([this.request, this.response], this.plan.handler);
    return [this.request, this.context];
  }

  get isWrite(): boolean {
    return this.plan.isWrite && !this.hasResponded;
  }

  caller(): CallerContext | undefined {
    const { peer, request } = this;
    const { headers } = request;
    const args = this.args.bind(this);
    return this.services.callers.contextOf({
      header: headers[CONTEXT_HEADER],
      peer,
      headers,
      args,
    });
  }

  markAnswer(mark: AnswerMark): void {
    if (this.caller()) unsent(this.response)?.setHeader(CONTEXT_HEADER, mark);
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

  hangUp(): Cancellation {
    if (this.disconnect) return this.disconnect;
    const disconnect = (this.disconnect = new Cancellation());
    const response = rawResponse(this.response);
    whenOver(this.request, this.response, () => {
      if (!response.writableEnded) disconnect.cancel(clientWentAway());
    });
    return disconnect;
  }

  private show(refusal: Refusal | undefined): Refusal | undefined {
    const { charges } = this.ledger;
    // At the gate, a refusal's headers go out with its answer.
    if (refusal && this.context) this.showRefused(refusal);
    if (!refusal && charges !== this.shown) this.showAdmitted(charges);
    this.shown = charges;
    if (!this.settlesOnFinish && this.ledger.isOpen) this.settleOnFinish();
    return refusal;
  }

  private showAdmitted(charges: readonly Charge[]): void {
    const response = unsent(this.response);
    if (response) this.services.headers.setAdmitted(response, charges);
  }

  private showRefused({ charge }: Refusal): void {
    const response = unsent(this.response);
    if (response) this.services.headers.setRefused(response, charge);
  }

  private settleOnFinish(): void {
    this.settlesOnFinish = true;
    const response = rawResponse(this.response);
    const disconnect = this.hangUp();
    whenOver(this.request, this.response, () => {
      // A client that is refused during its upload hangs up as soon as it has been told.
      if (disconnect.isCancelled && !this.isRefused) {
        this.ledger.cut();
        return;
      }
      if (this.plan.isRoute && !this.hasBegun) this.ledger.releaseEstimates();
      if (this.isRefused) this.ledger.settle('refused');
      else this.ledger.settle(response.statusCode >= 400 ? 'failure' : 'success');
    });
  }
}

/** It has no last value, so it keeps its estimate. */
function isByteStream(result: unknown): boolean {
  return result instanceof StreamableFile || Symbol.asyncIterator in Object(result);
}

function isAbort(error: unknown): boolean {
  const { name } = (error ?? {}) as { name?: unknown };
  return name === 'AbortError' || name === 'CanceledError';
}
