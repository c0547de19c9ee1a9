import { AsyncLocalStorage, AsyncResource } from 'node:async_hooks';
import type { Observable } from 'rxjs';
import type { CallTrace } from '../tracer.js';
import { Cancellation } from './cancellation.js';
import type { Completion } from './completion.js';

/** What began a chain of calls when no caller waits who could be told of a refusal. */
export type Origin = 'event' | 'schedule' | 'job';

/** What a handler's own call knows of its request. */
export interface CallRequest {
  /** What function options get: the request and its execution context. */
  args(): readonly unknown[];
  /** Whether the client has been sent part of an answer. */
  readonly hasResponded: boolean;
  /** If the handler's result leaves the response streaming, fulfils when that has ended. */
  streaming(result: unknown): Promise<unknown> | undefined;
}

/** Something that a running call has of a policy, such as a slot. Calls inside it can find it. */
export class Hold {
  constructor(
    readonly owner: object,
    public holder: object | undefined,
    public outer: Hold | undefined,
  ) {}

  release(): void {
    this.holder = undefined;
  }
}

/** What a call inherits from the code that makes it. */
export interface CallContext {
  readonly origin?: Origin | undefined;
  readonly holds?: Hold | undefined;
  /** Who made this context. Only the protected method that comes next after it gets the rest. */
  readonly entry?: object | undefined;
  readonly cancellation?: Cancellation | undefined;
  readonly request?: CallRequest | undefined;
  readonly call?: Call | undefined;
}

/** Where a result goes that turns out to be a stream. */
export interface Receiver {
  /** Whether the caller has been given a value. */
  readonly hasOutput: boolean;
  /** Settles when the stream has ended, with its last value. */
  receive(stream: Stream, call: Call): Promise<unknown>;
  /** A stream that the method has given already, and so stands in for its next run. */
  takeLeftover?(call: Call): Stream | undefined;
}

export type Stream = Observable<unknown> | AsyncGenerator;

/** Tells a policy whom a call that gives many values is waiting for. */
export interface ProgressWatcher {
  /** The method has given a value, and the wait is now the caller's. */
  gave(value: unknown): void;
  /** The method is being waited for again. */
  resumed(): void;
}

/** The rest of a method's pipeline. It tells `done` when the call has ended, and never throws. */
export type Invoke = (call: Call, done: Completion) => void;

const storage = new AsyncLocalStorage<CallContext | undefined>();

export function currentContext(): CallContext | undefined {
  return storage.getStore();
}

/** As `storage.run`, which on Node 24 copies the whole async context twice. This copies it once. */
export function runInContext<Result>(context: CallContext | undefined, run: () => Result): Result {
  return new AsyncResource('BreakwaterCall').runInAsyncScope(
    enter<Result>,
    undefined,
    context,
    run,
  );
}

function enter<Result>(context: CallContext | undefined, run: () => Result): Result {
  // Leaving a context that was never entered must not turn the storage on.
  if (context ?? currentContext()) storage.enterWith(context);
  return run();
}

/** The context inside a call. Timers and sockets that were made there keep it, but not the call. */
export class CallScope implements CallContext {
  readonly origin: Origin | undefined;
  readonly holds: Hold | undefined;
  call: Call | undefined;

  constructor(
    call: Call,
    readonly entry?: object,
  ) {
    this.call = call;
    this.origin = call.origin;
    this.holds = call.holds;
  }

  get cancellation(): Cancellation | undefined {
    return this.call?.cancellation;
  }

  get request(): CallRequest | undefined {
    return this.call?.request;
  }

  end(): void {
    this.call = undefined;
  }
}

/**
 * The signal of the protected call that is running, which fires on a timeout or when its caller
 * leaves. It is `undefined` outside one, after its end, and under rate limits alone.
 *
 * @example
 * const getRates = policies.wrap({ circuit: 'rates' }, () => fetch(url, { signal: currentSignal() }));
 */
export function currentSignal(): AbortSignal | undefined {
  return storage.getStore()?.cancellation?.signal;
}

/** One call of a protected method, on its way through the policies. */
export class Call {
  /** Set when nobody could be told of a refusal. Such a call waits where another is refused. */
  origin: Origin | undefined = undefined;
  /** Set on a handler's own call. */
  request: CallRequest | undefined = undefined;
  trace: CallTrace | undefined = undefined;
  watcher: ProgressWatcher | undefined = undefined;
  /** Work that goes on after its answer. Each promise fulfils when some of it has ended. */
  abandoned: Promise<void>[] | undefined = undefined;
  /** Whether the method itself has been reached. */
  hasRun = false;
  holds: Hold | undefined = undefined;

  constructor(
    readonly self: object,
    readonly args: unknown[],
    readonly cancellation = new Cancellation(),
    /** With none, a stream is read to its end, and its last value is the result. */
    readonly receiver?: Receiver,
    /** The same call further out. */
    private readonly parent?: Call,
  ) {}

  /** Once true, no retry or fallback may repeat what the caller has. */
  get hasOutput(): boolean {
    return this.receiver?.hasOutput === true || this.request?.hasResponded === true;
  }

  /** The same call with a token of its own, which fires with this one's or when cancelled alone. */
  fork(): Call {
    const { self, args, cancellation, receiver } = this;
    const fork = new Call(self, args, new Cancellation(cancellation), receiver, this);
    fork.origin = this.origin;
    fork.request = this.request;
    fork.trace = this.trace;
    fork.holds = this.holds;
    return fork;
  }

  /** Lets the calls that are made inside this one find `holder`, until the hold is released. */
  hold(owner: object, holder: object): Hold {
    const hold = (this.holds = new Hold(owner, holder, this.holds));
    // Calls that each start the next one would otherwise make a chain without end.
    for (let link: Hold | undefined = hold; link; link = link.outer) {
      while (link.outer && !link.outer.holder) link.outer = link.outer.outer;
    }
    return hold;
  }

  /** The holder in the nearest call around this one that has something of `owner`. */
  held(owner: object): object | undefined {
    for (let link = this.holds; link; link = link.outer) {
      if (link.owner === owner && link.holder) return link.holder;
    }
    return undefined;
  }

  /** Tells the policies further out that `work` outlives its answer, so a queue keeps its slot. */
  abandon(work: Promise<unknown>): void {
    (this.abandoned ??= []).push(work.then(ignore, ignore));
    this.parent?.abandon(work);
  }

  markRun(): void {
    this.hasRun = true;
    this.parent?.markRun();
  }

  report(progress: keyof ProgressWatcher, value?: unknown): void {
    this.watcher?.[progress](value);
    // Beyond another library's decorator, the stream is read again and reported there.
    if (this.parent?.receiver === this.receiver) this.parent?.report(progress, value);
  }
}

function ignore(): void {
  // The caller already has its answer.
}
