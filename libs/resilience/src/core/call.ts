import { Cancellation } from './cancellation.js';

/** Where the values of a method that returns an Observable go. */
export interface ValueSink {
  /** Once true, the subscriber has data: no retry or fallback may repeat it. */
  emitted: boolean;
  next(value: unknown): void;
  /** The method's own Observable has ended. */
  complete?(): void;
}

/** One call of a protected method, on its way through the policies. */
export class Call {
  /** Work that a policy gave up on but that still runs. Each promise fulfils when it has ended. */
  abandoned: Promise<void>[] | undefined;
  /** For a route handler's own call, what function options get: the request and its context. */
  routeArgs: readonly unknown[] | undefined;

  constructor(
    readonly self: object,
    readonly args: unknown[],
    /** Absent when nothing can cancel the call. */
    readonly cancellation?: Cancellation,
    readonly sink?: ValueSink,
    private readonly parent?: Call,
  ) {}

  /** The same call with a token of its own, which fires with this one's or when cancelled alone. */
  fork(): Call & { cancellation: Cancellation } {
    const cancellation = new Cancellation();
    this.cancellation?.onCancel((reason) => {
      cancellation.cancel(reason);
    });
    return new Call(this.self, this.args, cancellation, this.sink, this) as Call & {
      cancellation: Cancellation;
    };
  }

  /** Tells the policies further out that `work` outlives its answer, so a queue keeps its slot. */
  abandon(work: Promise<unknown>): void {
    (this.abandoned ??= []).push(work.then(ignore, ignore));
    this.parent?.abandon(work);
  }
}

function ignore(): void {
  // The caller already has its answer.
}

/** The rest of a method's pipeline. It always returns a promise and never throws. */
export type Invoke = (call: Call) => Promise<unknown>;

/**
 * Rejects the first call of a method that turns out to return an Observable, before anything has
 * subscribed. Policies undo that call and count it neither way; it then starts again, lazily.
 */
export const RESTART_AS_STREAM = new Error('The call restarts as a stream');
