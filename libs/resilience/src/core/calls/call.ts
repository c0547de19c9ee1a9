import type { Observable } from 'rxjs';
import type { PriorityLevel } from '../priority.js';
import { ignore } from '../promises.js';
import type { CallTrace } from '../tracer.js';
import { following } from './signals.js';

/** The rest of a method's pipeline. It rejects, and never throws. */
export type Next = (call: Call) => Promise<unknown>;

/** What began a chain of calls when no caller waits who could be told of a refusal. */
export type Origin = 'event' | 'schedule' | 'job';

export type Stream = Observable<unknown> | AsyncGenerator;

/** What a handler's own call knows of its request. */
export interface CallRequest {
  /** What function options get: the request and its execution context. */
  args(): readonly unknown[];
  /** Whether the client has been sent part of an answer. */
  readonly hasResponded: boolean;
  /** Whether it must not be cut once it has begun: it is no read or stream, and takes no signal. */
  readonly isWrite: boolean;
  /** If the handler's result leaves the response streaming, fulfils when that has ended. */
  streaming(result: unknown): Promise<unknown> | undefined;
  /** Whether the client would never get what a fallback has returned, which it then logs. */
  wouldLose?(answer: unknown): boolean;
}

/** Where a result goes that turns out to be a stream. */
export interface Receiver {
  /** Whether the caller has been given a value. */
  readonly hasOutput: boolean;
  /** Whether the reader has had what it wanted and left, which is an ordinary end. */
  readonly isSatisfied: boolean;
  /** A stream that the method has given already, and that stands in for its next run. */
  takeLeftover(): Stream | undefined;
  /** Settles when the stream has ended, with its last value. */
  receive(stream: Stream, call: Call): Promise<unknown>;
}

/** Follows a call that gives many values. */
export interface StreamWatcher {
  gave?(value: unknown): void;
  /** The stream now waits for its reader. */
  paused?(): void;
  /** The reader wants the next value. A generator goes on when a promise from here has fulfilled. */
  resumed?(): unknown;
}

/** The job that a call is part of. It gives up its slot while the call waits. */
export interface CallJob {
  /** False until its method has begun: a refusal then only sends it back to storage. */
  readonly waitsInPlace: boolean;
  waitFor<Value>(call: Call, wait: Promise<Value>, expectedMs: number): Promise<Value>;
}

export interface RequestProgress {
  /** How many protected calls the request has had answered. */
  answered: number;
  /** Drawn once, from 0 to 1, so that a throttle holds back all of its parallel calls or none. */
  readonly lot: number;
}

/** What is left of a deadline. Both are `Infinity` once it no longer applies. */
export interface TimeBudget {
  readonly remainingMs: number;
  /** The same, but `Infinity` where running out must not stop the work. */
  readonly bindingMs: number;
}

/** The one of several servers to which an attempt goes. */
export interface Target {
  readonly url: string;
  /** The same without anything secret, for traces and metrics. */
  readonly shownUrl: string;
  /** Its circuit's key, if it needs a circuit of its own. */
  readonly key: string | undefined;
}

/** Takes what `reportCost` is told inside a call. */
export interface CostMeter {
  /** Gives whether this call, or one around it, is under a rule of that name. */
  report(policy: string, total: number): boolean;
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

  /** The holder in the nearest call, from this one out, that has something of `owner`. */
  find<Holder>(owner: object, type: abstract new (...args: never[]) => Holder): Holder | undefined {
    // eslint-disable-next-line @typescript-eslint/no-this-alias -- the walk starts here
    for (let link: Hold | undefined = this; link; link = link.outer) {
      if (link.owner === owner && link.holder instanceof type) return link.holder;
    }
    return undefined;
  }
}

/** One call of a protected method, on its way through the policies. */
export class Call {
  /** Set when nobody could be told of a refusal. Such a call waits where another is refused. */
  origin: Origin | undefined;
  /** Unset if neither the method nor anything around it has a `@Priority`. */
  priority: PriorityLevel | undefined;
  holds: Hold | undefined;
  meter: CostMeter | undefined;
  job: CallJob | undefined;
  deadline: TimeBudget | undefined;
  /** All calls of a request share it. */
  progress: RequestProgress | undefined;
  target: Target | undefined;
  answerHeaders: object | undefined;
  /** Set on a handler's own call. */
  request: CallRequest | undefined;
  trace: CallTrace | undefined;
  /**
   * Fires when the call around this one is cancelled. It is set only on a call that takes no signal,
   * which may be a write or a clean-up, and so still runs once.
   */
  interruption: AbortSignal | undefined;
  /** Whether the method itself has been reached. */
  hasRun = false;
  /** The signal that the work was last given. */
  handedOut: AbortSignal | undefined;
  /** Work that goes on after its answer. Each promise fulfils when some of it has ended. */
  abandoned: Promise<void>[] | undefined;
  /** Aborting it cancels this call and its forks. */
  readonly controller: AbortController;
  private ownTimeout: Error | undefined;
  private joined: AbortSignal | undefined;
  private watchers: readonly StreamWatcher[] = [];

  constructor(
    readonly self: object,
    readonly args: unknown[],
    /** With none, a stream is read to its end, and its last value is the result. */
    readonly receiver?: Receiver,
    /** The same call further out. */
    private readonly parent?: Call,
  ) {
    this.controller = parent ? following(parent.signal) : new AbortController();
    if (!parent) return;
    this.inherit(parent);
    this.deadline = parent.deadline;
    this.target = parent.target;
    this.request = parent.request;
    this.trace = parent.trace;
    this.interruption = parent.interruption;
    // Beyond another library's decorator, the stream is read again and watched there.
    if (parent.receiver === receiver) this.watchers = parent.watchers;
  }

  /** Fires when the call is cancelled: it then leaves any wait, does not start, and stops streaming. */
  get signal(): AbortSignal {
    return this.controller.signal;
  }

  /** Fires when the result is no longer wanted. It stops retries, and is the one that the app gets. */
  get workSignal(): AbortSignal {
    if (!this.interruption) return this.signal;
    return (this.joined ??= following(this.signal, this.interruption).signal);
  }

  /** The time that its waits may take. A call that is to run once, whatever happens, has no limit. */
  get timeLeftMs(): number {
    return !this.deadline || this.interruption?.aborted ? Infinity : this.deadline.bindingMs;
  }

  /** Once true, no retry or fallback may repeat what the caller has. */
  get hasOutput(): boolean {
    return this.receiver?.hasOutput === true || this.request?.hasResponded === true;
  }

  /** Takes what every call has from the one that makes it, but for its cancellation and its deadline. */
  inherit(outer: Call): void {
    this.origin = outer.origin;
    this.priority = outer.priority;
    this.progress = outer.progress;
    this.holds = outer.holds;
    this.meter = outer.meter;
    this.job = outer.job;
  }

  /** The same call with a signal of its own, so that one attempt can be cancelled alone. */
  fork(): Call {
    return new Call(this.self, this.args, this.receiver, this);
  }

  /** Cancels it for a time limit of the method's own. */
  timeOut(error: Error): void {
    this.ownTimeout = error;
    this.controller.abort(error);
  }

  /** Unset if it was cancelled for any other reason, such as a timeout of the call around it. */
  get timedOutWith(): Error | undefined {
    return this.ownTimeout ?? this.parent?.timedOutWith;
  }

  /** Gives the app's code its signal. */
  observe(signal = this.workSignal): AbortSignal {
    this.parent?.observe(signal);
    return (this.handedOut = signal);
  }

  /** Whether the work would notice a cancellation: it has taken a signal, or is a stream. */
  get isObserved(): boolean {
    return this.handedOut !== undefined;
  }

  /** For a call whose result leaves out the headers of the answer that it got. */
  hearHeaders(headers: object): void {
    this.answerHeaders = headers;
    this.parent?.hearHeaders(headers);
  }

  markRun(): void {
    this.hasRun = true;
    this.parent?.markRun();
  }

  /** Every wait for a permit, a circuit or a backoff passes through here. It must end on `signal`. */
  waitFor<Value>(wait: Promise<Value>, expectedMs = 0): Promise<Value> {
    return this.job?.waitFor(this, wait, expectedMs) ?? wait;
  }

  /** Tells the policies further out that `work` outlives its answer, so a queue keeps its slot. */
  abandon(work: Promise<unknown>): void {
    (this.abandoned ??= []).push(work.then(ignore, ignore));
    this.parent?.abandon(work);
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

  /** Call it before `next`. The watcher also follows the forks that are made after it. */
  watch(watcher: StreamWatcher): void {
    this.watchers = [...this.watchers, watcher];
  }

  gave(value: unknown): void {
    for (const watcher of this.watchers) watcher.gave?.(value);
  }

  pause(): void {
    for (const watcher of this.watchers) watcher.paused?.();
  }

  async resume(): Promise<void> {
    for (const watcher of this.watchers) await watcher.resumed?.();
  }
}
