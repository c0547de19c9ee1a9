import type { Call, Hold, Invoke, ProgressWatcher } from '../../core/calls/call.js';
import { WITHDRAWN } from '../../core/calls/cancellation.js';
import { completeWith, soon, type Completion } from '../../core/calls/completion.js';
import type { Clock } from '../../core/clock.js';
import type { Deadline, DeadlineList } from '../../core/deadline-list.js';
import { CallTimeoutError } from '../../core/errors.js';
import { FailedResultError } from '../../core/failures/failed-result.js';
import type { CircuitCounters } from './circuit-counters.js';
import type { Admission, AttemptOutcome, Circuit } from './circuit.js';

/** What an attempt needs of its policy. */
export interface AttemptHost {
  readonly clock: Clock;
  readonly counters: CircuitCounters;
  readonly deadlines: DeadlineList<Attempt> | undefined;
  readonly onLatency: ((ms: number) => void) | undefined;
  countsAsFailure(error: unknown): boolean;
  isFailedResult(value: unknown): boolean;
}

/** One admitted call: runs it against its deadline, and gives its circuit exactly one outcome. */
export class Attempt implements Completion, ProgressWatcher {
  /** Hears the outcome of a probe that holds one of the fleet's places. */
  onOutcome: ((outcome: AttemptOutcome) => void) | undefined = undefined;
  private isJudged = false;
  private hasTimedOut = false;
  private hasFailedInside = false;
  private awaitsReader = false;
  private firstValueAt: number | undefined = undefined;
  private deadline: Deadline<Attempt> | undefined = undefined;
  private hold: Hold | undefined = undefined;
  /** Set once a timeout has answered the caller. */
  private onLateEnd: (() => void) | undefined = undefined;
  private readonly deadlines: DeadlineList<Attempt> | undefined;
  private readonly inner: Call;
  private next!: Invoke;
  private fired!: Promise<unknown>;
  /** These settle opossum's action. It counts every result, so an ignored call's stays pending. */
  private countSuccess!: (value: unknown) => void;
  private countFailure!: (error: unknown) => void;

  constructor(
    private readonly host: AttemptHost,
    private readonly circuit: Circuit,
    private readonly admission: Admission,
    private readonly call: Call,
    private readonly done: Completion,
    private readonly startedAt: number,
    /** The call on the same circuit inside which this one is made. */
    private outer?: Attempt,
  ) {
    this.deadlines = host.deadlines;
    this.inner = call.fork();
  }

  /** Whether it began while the circuit was half-open, which it still is. */
  get isProbing(): boolean {
    const { phase } = this.admission;
    return phase.state === 'half-open' && this.circuit.isIn(phase);
  }

  run(next: Invoke): void {
    this.next = next;
    // eslint-disable-next-line @typescript-eslint/unbound-method -- it is called on this attempt
    this.fired = this.circuit.breaker.fire(this.start, this, this.startedAt);
    if (this.hold) return;
    // One of the app's listeners opened the opossum as it was fired.
    this.judge(undefined);
    completeWith(this.done, this.fired);
  }

  resolve(value: unknown): void {
    if (!this.end()) return;
    // A method may answer an abort by returning. Only a value from before it proves anything.
    if (this.wasAborted() && this.firstValueAt === undefined) this.judge('ignored');
    else if (this.host.isFailedResult(value)) {
      this.judge(this.claimFailure(), new FailedResultError(value));
    } else if (this.judge('success', value, true)) this.countSuccess(value);
    this.done.resolve(value);
  }

  reject(error: unknown): void {
    if (!this.end()) return;
    if (error === WITHDRAWN || this.isJudged) this.judge(undefined);
    else if (this.wasAborted() || !this.host.countsAsFailure(error)) this.judge('ignored');
    else if (this.judge(this.claimFailure(), error, true)) {
      this.failThroughOpossum(error);
      return;
    }
    this.done.reject(error);
  }

  /** A deadline further out, such as a queue's, ran out while the dependency had the call. */
  cancel(reason: unknown): void {
    if (reason instanceof CallTimeoutError && !this.awaitsReader) this.judgeTimeout(reason, false);
  }

  timeOut(error: CallTimeoutError): void {
    if (this.wasAborted()) this.judge('ignored');
    else this.judgeTimeout(error, true);
    this.call.abandon(new Promise<void>((resolve) => (this.onLateEnd = resolve)));
    this.inner.cancellation.cancel(error);
    this.done.reject(error);
  }

  gave(value: unknown): void {
    this.firstValueAt ??= this.host.clock.now();
    this.awaitsReader = true;
    this.clearDeadline();
    // A stream may never end, and the circuit cannot wait for that.
    if (!this.admission.isProbe) return;
    if (this.host.isFailedResult(value)) this.judge('failure', new FailedResultError(value));
    else this.judge('success');
  }

  resumed(): void {
    this.awaitsReader = false;
    if (!this.inner.cancellation.cancelled) this.deadline = this.deadlines?.add(this);
  }

  /** opossum's action. */
  private start(): Promise<unknown> {
    const { inner } = this;
    const counted = new Promise((resolve, reject) => {
      this.countSuccess = resolve;
      this.countFailure = reject;
    });
    inner.watcher = this;
    inner.cancellation.onCancel(this);
    this.hold = inner.hold(this.circuit, this);
    this.deadline = this.deadlines?.add(this, this.startedAt);
    this.next(inner, this);
    return counted;
  }

  /** The caller hears of it last, and so finds the circuit open if this failure opened it. */
  private failThroughOpossum(error: unknown): void {
    this.countFailure(error);
    soon(() => {
      completeWith(this.done, this.fired);
    });
  }

  /** Returns whether the caller still waits for its answer. */
  private end(): boolean {
    this.hold?.release();
    this.clearDeadline();
    this.onLateEnd?.();
    return !this.onLateEnd;
  }

  private clearDeadline(): void {
    if (this.deadline) this.deadlines?.remove(this.deadline);
  }

  /** A method that cannot see its caller leave still tells the truth about the dependency. */
  private wasAborted(): boolean {
    return this.call.cancellation.cancelled && this.inner.cancellation.observed;
  }

  private judgeTimeout(error: CallTimeoutError, isOwn: boolean): void {
    if (this.isJudged) return;
    this.hasTimedOut = true;
    this.hold?.release();
    const outcome = this.claimFailure();
    if (outcome && isOwn) {
      const { breaker } = this.circuit;
      const now = this.host.clock.now();
      this.host.counters.timeouts++;
      breaker.touch(now);
      breaker.report('timeout', error, now - this.startedAt, []);
    }
    this.judge(outcome, error);
  }

  /** An error passes through every call around it, and a timeout strikes every call inside. */
  private claimFailure(): 'failure' | undefined {
    if ((this.hasFailedInside && !this.hasTimedOut) || this.outer?.hasTimedOut) return undefined;
    for (let { outer } = this; outer; outer = outer.outer) outer.hasFailedInside = true;
    return 'failure';
  }

  /**
   * With no outcome, the call gives its place back and shows in no count. Returns true if opossum
   * is to count it from its action's promise, which `isEnding` offers.
   */
  private judge(outcome: AttemptOutcome | undefined, subject?: unknown, isEnding = false): boolean {
    if (this.isJudged) return false;
    this.isJudged = true;
    this.outer = undefined;
    const { host, circuit, admission } = this;
    const now = host.clock.now();
    const latencyMs = (this.firstValueAt ?? now) - this.startedAt;
    const failed = outcome === 'failure';
    if (outcome) {
      host.counters.record(outcome, latencyMs, subject);
      host.onLatency?.(latencyMs);
      if (admission.isProbe) host.counters.probes++;
    }
    if (!outcome || outcome === 'ignored') circuit.ignore(admission);
    else if (isEnding && circuit.leaveToOpossum(admission, failed, latencyMs, now)) return true;
    else circuit.settle(admission, failed, subject, latencyMs);
    this.onOutcome?.(outcome ?? 'ignored');
    return false;
  }
}
