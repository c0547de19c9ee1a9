import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Call, Next, StreamWatcher, TimeLimit } from '../../core/calls/call.js';
import { LAST_MOMENTS_MS } from '../../core/calls/deadline.js';
import { isUnreadResponse, timeBody, type UnreadResponse } from '../../core/calls/response-body.js';
import { Timeout, type TimeoutOwner } from '../../core/calls/timeout.js';
import type { Clock } from '../../core/clock.js';
import { CallTimeoutError } from '../../core/errors.js';
import type { Classifier } from '../../core/failures/classifier.js';
import { FailedResultError } from '../../core/failures/failed-result.js';
import { isRefusalAnswer } from '../../core/failures/refusal-answer.js';
import type { CircuitCounters } from './circuit-counters.js';
import type { Admission, AttemptOutcome, Circuit } from './circuit.js';
import type { BreakerHost, Firing } from './opossum-breaker.js';

/** What an attempt needs of its policy. */
export interface AttemptHost extends BreakerHost {
  readonly counters: CircuitCounters;
  readonly classifier: Classifier;
  readonly onLatency: ((ms: number) => void) | undefined;
  countsAsFailure(error: unknown): boolean;
  hasFailedBefore(call: Call, circuit: Circuit): boolean;
  timeoutError(): CallTimeoutError;
}

/** Unset if the circuit has nothing to weigh, as after a success among successes. */
type Verdict = Promise<void> | undefined;

/** One admitted call: runs it against its timeout, and gives its circuit exactly one outcome. */
export class Attempt implements StreamWatcher, TimeoutOwner {
  readonly clock: Clock;
  private readonly timeout: Timeout;
  private readonly startedAt: number;
  private readonly firing: Firing;
  private isJudged = false;
  private verdict: Verdict;
  private answeredAt: number | undefined;
  private awaitsReader = false;
  private hasTimedOut = false;
  private hasFailedInside = false;

  constructor(
    private readonly host: AttemptHost,
    private readonly circuit: Circuit,
    private readonly admission: Admission,
    private readonly call: Call,
    /** The call on the same circuit inside which this one is made. */
    private outer?: Attempt,
    /** Hears the outcome of a probe that holds one of the fleet's places. */
    private readonly onOutcome?: (outcome: AttemptOutcome) => void,
  ) {
    this.clock = host.clock;
    this.startedAt = admission.at;
    this.firing = circuit.breaker.prepare(admission.at);
    this.timeout = new Timeout(call, this, host.settings.timeout);
  }

  /** Whether it began while the circuit was half-open, which it still is. */
  get isProbing(): boolean {
    const { phase } = this.admission;
    return phase.state === 'half-open' && this.circuit.isIn(phase);
  }

  /** The caller hears of it last, and so finds the circuit open if this call opened it. */
  async run(next: Next): Promise<unknown> {
    const { timeout, circuit, call } = this;
    const hold = timeout.call.hold(circuit, this);
    const stopListening = call.work.onCancel(this.cutShort.bind(this));
    timeout.call.watch(this);
    try {
      const value = await this.firing.run(() => timeout.run(next));
      if (isUnreadResponse(value)) return await this.followBody(value);
      const verdict = this.judgeValue(value);
      if (verdict) await verdict;
      return value;
    } catch (error) {
      await this.judgeError(error);
      throw error;
    } finally {
      stopListening();
      hold.release();
    }
  }

  gave(value: unknown): void {
    this.answeredAt ??= this.host.clock.now();
    if (!this.awaitsReader) this.timeout.restart();
    // A stream may never end, and the circuit cannot wait for that.
    if (this.admission.isProbe) void this.judgeValue(value);
  }

  paused(): void {
    this.awaitsReader = true;
    this.timeout.stop();
  }

  resumed(): void {
    this.awaitsReader = false;
    this.timeout.restart();
  }

  /** A response has not ended until its body has, though the caller gets it sooner. */
  private async followBody(value: UnreadResponse): Promise<unknown> {
    this.answeredAt = this.host.clock.now();
    const { response, arrived } = timeBody(value, this.timeout, this.host.clock);
    const judged = arrived.then(() => this.judgeValue(response), this.judgeError.bind(this));
    const isPlain = this.admission.isProbe || this.host.classifier.isFailureResult(response);
    this.call.abandon(judged);
    // Most bodies come with their headers.
    await (isPlain ? this.judgeValue(response) : Promise.race([judged, nextTurn()]));
    return response;
  }

  private judgeValue(value: unknown): Verdict {
    // A method may answer an abort by returning. Only a value from before it proves anything.
    if (this.wasAborted && this.answeredAt === undefined) return this.judge('ignored');
    if (!this.host.classifier.isFailureResult(value)) return this.judge('success', value);
    return this.judgeFailure(new FailedResultError(value));
  }

  private judgeError(error: unknown): Verdict {
    const isFailure = !this.isJudged && !this.wasAborted && this.host.countsAsFailure(error);
    return isFailure ? this.judgeFailure(error) : this.judge('ignored', error);
  }

  /** A dependency that was told of a deadline gives up with it, which need not be its own fault. */
  private judgeFailure(failure: unknown): Verdict {
    const { circuit, call, startedAt } = this;
    const now = this.host.clock.now();
    const wasCutShort =
      call.timeLeftMs < LAST_MOMENTS_MS && !circuit.recent.looksHung(startedAt, now);
    const isRefusal = !this.isJudged && circuit.isClosed && isRefusalAnswer(failure);
    const isExcused = wasCutShort || (isRefusal && circuit.recent.absorbsRefusal(now));
    return this.judge(isExcused ? 'ignored' : 'failure', failure);
  }

  /** A method that cannot see its caller leave still tells the truth about the dependency. */
  private get wasAborted(): boolean {
    return this.timeout.call.watched !== undefined && this.call.work.isCancelled;
  }

  gaveUp(error: Error): void {
    this.host.failed(error);
  }

  timedOut(): CallTimeoutError {
    const { host, circuit } = this;
    const error = host.timeoutError();
    if (this.isJudged || this.wasAborted) return error;
    this.hasTimedOut = true;
    if (!this.outer?.hasTimedOut) {
      host.counters.timeouts++;
      circuit.breaker.report('timeout', error, host.clock.now() - this.startedAt, []);
    }
    void this.judge('failure', error);
    return error;
  }

  /**
   * A time limit further out ran out while the dependency had the call. That of the method's own queue
   * is a failure. A caller's may just be short, so it is one only if the dependency looks hung.
   */
  private cutShort(reason: unknown): void {
    if (!(reason instanceof CallTimeoutError) || this.awaitsReader) return;
    const isOwn = (limit: TimeLimit) => limit.reason === reason && limit.args === this.call.args;
    const isHung = () => this.circuit.recent.looksHung(this.startedAt, this.host.clock.now());
    if (!this.call.timeLimits.some(isOwn) && !(this.wasAborted && isHung())) return;
    this.hasTimedOut = true;
    void this.judge('failure', reason);
  }

  /** Only the first outcome counts. */
  private judge(outcome: AttemptOutcome, subject?: unknown): Verdict {
    if (this.isJudged) return this.verdict;
    this.isJudged = true;
    const { host, circuit, admission } = this;
    const now = host.clock.now();
    const latencyMs = (this.answeredAt ?? now) - this.startedAt;
    const failed = outcome === 'failure';
    const isRepeat = failed && (!this.claimFailure() || host.hasFailedBefore(this.call, circuit));
    this.outer = undefined;
    if (!isRepeat) {
      host.counters.record(outcome, latencyMs, subject);
      host.onLatency?.(latencyMs);
      if (admission.isProbe) host.counters.probes++;
    }
    const counted = isRepeat ? 'ignored' : outcome;
    if (counted === 'ignored') circuit.ignore(admission);
    else this.verdict = circuit.settle(admission, this.firing, { failed, subject, latencyMs }, now);
    if (this.onOutcome)
      this.verdict = Promise.resolve(this.verdict).then(() => this.onOutcome?.(counted));
    return this.verdict;
  }

  /** An error passes through every call around it, and a timeout strikes every call inside. */
  private claimFailure(): boolean {
    if ((this.hasFailedInside && !this.hasTimedOut) || this.outer?.hasTimedOut) return false;
    for (let { outer } = this; outer; outer = outer.outer) outer.hasFailedInside = true;
    return true;
  }
}
