import type { Observable } from 'rxjs';
import { Cancellation } from '../cancellation.js';
import type { PriorityLevel } from '../priority.js';
import { ignore } from '../promises.js';
import type { CallTrace } from '../tracer.js';
import type { Background } from './background.js';

/** The rest of a method's pipeline. It rejects, and never throws. */
export type Next = (call: Call) => Promise<unknown>;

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
  wouldLose?(answer: unknown): Promise<boolean>;
}

/** Where a result goes that turns out to be a stream. */
export interface Receiver {
  /** Whether the caller has been given a value. */
  readonly hasOutput: boolean;
  /** Whether the caller reads the call as a generator. */
  readonly isGenerator: boolean;
  /** Set when the method has given something other than a stream. */
  gavePromise: boolean;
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

/** A timeout or a deadline. It fires when it runs out. */
export class TimeLimit extends Cancellation {
  hasEnded = false;

  /** Only a call and its forks share their arguments, so these tell whose limit it is. */
  constructor(readonly args: readonly unknown[]) {
    super();
  }
}

export interface RequestProgress {
  /** How many protected calls the request has had answered. */
  answered: number;
  /** The time that its retries have spent pausing. */
  pausedMs: number;
  /** Whether it has passed admission, here or further up, so that no later service asks again. */
  readonly isAdmitted: boolean;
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

const NONE: readonly never[] = [];

/**
 * One call of a protected method, on its way through the policies. When it is cancelled it leaves
 * any wait, does not start, and stops streaming. Its forks are cancelled with it.
 */
export class Call extends Cancellation {
  /** Set when nobody could be told of a refusal. */
  background: Background | undefined;
  /** Unset if neither the method nor anything around it has a `@Priority`. */
  priority: PriorityLevel | undefined;
  holds: Hold | undefined;
  meter: CostMeter | undefined;
  deadline: TimeBudget | undefined;
  /** Its own and those around it. They are the only cancellation that an inner call inherits. */
  timeLimits: readonly TimeLimit[] = NONE;
  /** All calls of a request share it. */
  progress: RequestProgress | undefined;
  target: Target | undefined;
  answerHeaders: object | undefined;
  /** Set on a handler's own call. */
  request: CallRequest | undefined;
  trace: CallTrace | undefined;
  /** Fires when the result is no longer wanted. It stops retries, and is the signal that the app gets. */
  work: Cancellation = this;
  /** How often the method itself has been reached. */
  runs = 0;
  /** Set once the method would notice a cancellation: it has taken this one's signal, or is a stream. */
  watched: Cancellation | undefined;
  /** Work that goes on after its answer. Each promise fulfils when some of it has ended. */
  abandoned: Promise<void>[] | undefined;
  private watchers: readonly StreamWatcher[] = NONE;

  constructor(
    readonly self: object,
    readonly args: unknown[],
    /** With none, a stream is read to its end, and its last value is the result. */
    readonly receiver?: Receiver,
    /** The same call further out. */
    private readonly parent?: Call,
  ) {
    super();
    if (!parent) return;
    this.follow(parent);
    if (parent.work !== parent) this.insist().follow(parent.work);
    this.inherit(parent);
    this.deadline = parent.deadline;
    this.timeLimits = parent.timeLimits;
    this.target = parent.target;
    this.request = parent.request;
    this.trace = parent.trace;
    // Beyond another library's decorator, the stream is read again and watched there.
    if (parent.receiver === receiver) this.watchers = parent.watchers;
  }

  get hasRun(): boolean {
    return this.runs > 0;
  }

  /** Its background work, while that still waits where a request would be refused. */
  get patient(): Background | undefined {
    return this.background?.patience.isCancelled ? undefined : this.background;
  }

  /** Whether a time limit on it or around it has run out. */
  get isOverdue(): boolean {
    return this.timeLimits.some(({ isCancelled }) => isCancelled);
  }

  /** The time that its waits may take. A call that is to run once, whatever happens, has no limit. */
  get timeLeftMs(): number {
    const insists = this.work.isCancelled && !this.isCancelled;
    return !this.deadline || insists ? Infinity : this.deadline.bindingMs;
  }

  /** Once true, no retry or fallback may repeat what the caller has. */
  get hasOutput(): boolean {
    return this.receiver?.hasOutput === true || this.request?.hasResponded === true;
  }

  /** Takes what every call has from the one that makes it, but for its time limits. */
  inherit(outer: Call): void {
    this.background = outer.background;
    this.priority = outer.priority;
    this.progress = outer.progress;
    this.holds = outer.holds;
    this.meter = outer.meter;
  }

  /** Lets `work` fire alone, for what may be a write or a clean-up and so must still run once. */
  insist(): Cancellation {
    this.work = new Cancellation();
    this.work.follow(this);
    return this.work;
  }

  /** The same call with a cancellation of its own, so that one attempt can be cancelled alone. */
  fork(): Call {
    return new Call(this.self, this.args, this.receiver, this);
  }

  markWatched(work = this.work): void {
    this.watched = work;
    this.parent?.markWatched(work);
  }

  /** Gives the app's code its signal. */
  handOutSignal(): AbortSignal {
    this.markWatched();
    return this.work.toSignal();
  }

  /** For a call whose result leaves out the headers of the answer that it got. */
  hearHeaders(headers: object): void {
    this.answerHeaders = headers;
    this.parent?.hearHeaders(headers);
  }

  markRun(): void {
    this.runs++;
    this.parent?.markRun();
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
