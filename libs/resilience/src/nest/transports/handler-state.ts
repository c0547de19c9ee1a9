import type { CallRequest, Origin } from '../../core/calls/call.js';
import type { Cancellation } from '../../core/calls/cancellation.js';
import type { MaybePromise } from '../../core/maybe-promise.js';
import type { Refusal } from '../../policies/rate-limit/rules/refusal.js';
import type { Point } from '../../policies/rate-limit/rules/staged-rules.js';
import type { Subject } from '../../policies/rate-limit/rules/subject.js';

/** One request or message on its way to a handler, as the guards and the interceptor see it. */
export interface HandlerState extends Subject, CallRequest {
  readonly origin?: Origin | undefined;
  address(): string | undefined;
  user(): unknown;
  /** Fires when the client goes away before its answer. */
  cancellation(): Cancellation;
  /** Charges the rules that are due by `point`, and writes their headers. */
  decideUpTo(point: Point): MaybePromise<Refusal | undefined>;
  /** Every guard and interceptor has let it through. */
  began?(): void;
  /** The handler has given its result, or the last value of its stream. */
  succeeded(result: unknown): void;
  /** Gives the error to throw in place of `error`. After some output, no charge is given back. */
  failed(error: unknown, hasOutput?: boolean): unknown;
}
