import type { Timer } from '../../core/clock.js';
import type { CircuitEvent, CircuitState } from '../../core/events.js';
import { FailureOdds } from '../../core/failure-odds.js';
import { isRefusalAnswer, statusOf } from '../../core/failures/refusal-answer.js';
import { retryAfterMs } from '../../core/failures/retry-after.js';
import { longestResetMs, resetMsOf, type CircuitSettings } from './circuit-breaker.settings.js';
import {
  OpossumBreaker,
  type BreakerHost,
  type CircuitOpossum,
  type Firing,
  type StateOwner,
} from './opossum-breaker.js';
import { RecentAnswers } from './recent-answers.js';

/** `ignored` says nothing about the dependency. */
export type AttemptOutcome = 'success' | 'failure' | 'ignored';

interface Closed {
  readonly state: 'closed';
  failuresInARow: number;
  /** Whether the window may hold a failure or a slow call. If not, there is nothing to weigh. */
  isTroubled: boolean;
  /** The `Retry-After` of the last failure, or 0. */
  pauseMs: number;
}

interface Open {
  readonly state: 'open';
  /** `Infinity` when forced. */
  readonly until: number;
  /** The dependency named this time itself, so the circuit then closes with no probe. */
  readonly isPause: boolean;
}

interface HalfOpen {
  readonly state: 'half-open';
  /** Probes running or passed. */
  taken: number;
  passed: number;
  /** From then on one more probe may start, so one that hangs cannot hold the circuit for ever. */
  spareAt: number;
}

/** One stay in a state. A call's result counts only in the phase that admitted it. */
export type Phase = Closed | Open | HalfOpen;

/** A call that a circuit has let through. */
export interface Admission {
  readonly phase: Phase;
  /** A call inside a probe is none itself. */
  readonly isProbe: boolean;
  readonly at: number;
}

interface Result {
  readonly failed: boolean;
  /** Its value or its error. */
  readonly subject: unknown;
  readonly latencyMs: number;
}

export type Cause = Pick<CircuitEvent, 'reason' | 'probeLatencyMs'> & { failures?: number };

/** What all the circuits of one policy have in common. */
export interface CircuitHost extends BreakerHost {
  /** Whether each circuit stands for a whole service, with many routes and perhaps many pods. */
  readonly guardsService?: boolean;
  announce(change: Omit<CircuitEvent, 'type' | 'policy'>): void;
}

export const PROBE_WAIT_MS = 1000;
export const PAUSE_OVER: Cause = { reason: 'retry-after' };
const MANUAL: Cause = { reason: 'manual' };
const RESET_JITTER = 0.1;
const SHORTEST_PATIENCE_MS = 1000;

/** How long a probe keeps its place. */
export function probePatienceMs(settings: CircuitSettings): number {
  const { timeout } = settings;
  return Math.max(
    timeout === undefined ? longestResetMs(settings) : 2 * timeout,
    SHORTEST_PATIENCE_MS,
  );
}

/** Only a refusal's `Retry-After` says when the dependency will be well. A 504's is a guess. */
function namedPauseMs(failure: unknown, { guardsService }: CircuitHost): number {
  // A 503 cannot name less than a second, so that too is a guess.
  if (guardsService && statusOf(failure) === 503 && retryAfterMs(failure) <= 1000) return 0;
  return statusOf(failure) === undefined || isRefusalAnswer(failure) ? retryAfterMs(failure) : 0;
}

function closed(): Closed {
  return { state: 'closed', failuresInARow: 0, isTroubled: false, pauseMs: 0 };
}

/** Admits calls to an opossum breaker, and opens it by the counts that it keeps. */
export class Circuit implements StateOwner {
  readonly breaker: OpossumBreaker;
  readonly recent = new RecentAnswers();
  running = 0;
  wasCalled = false;
  lastUsedAt: number;
  /** Why it last opened. */
  openReason: string | undefined;
  protected phase: Phase = closed();
  private resetTimer: Timer | undefined;
  private failedProbes = 0;
  private readonly odds = new FailureOdds();

  constructor(
    protected readonly host: CircuitHost,
    /** A digest of its key, if it has one. */
    readonly id?: string,
  ) {
    this.breaker = new OpossumBreaker(host, this);
    this.lastUsedAt = host.clock.now();
  }

  get state(): CircuitState {
    return this.phase.state;
  }

  get isClosed(): boolean {
    return this.phase.state === 'closed';
  }

  get isPaused(): boolean {
    return this.phase.state === 'open' && this.phase.isPause;
  }

  get forced(): boolean {
    return this.phase.state === 'open' && this.phase.until === Infinity;
  }

  get opossum(): CircuitOpossum {
    this.breaker.expose();
    this.watchReset();
    return this.breaker;
  }

  isIn(phase: Phase): boolean {
    return phase === this.phase;
  }

  /** Whether a new circuit would act the same, given that `time` is before the window. */
  isBlankSince(time: number): boolean {
    const { phase, breaker } = this;
    const isUnused = this.running === 0 && Math.max(this.lastUsedAt, breaker.usedAt) <= time;
    return isUnused && !breaker.isExposed && phase.state === 'closed' && phase.failuresInARow === 0;
  }

  /** An open circuit's time may be up before any timer says so. */
  stateAt(now: number): CircuitState {
    const { phase } = this;
    if (phase.state === 'open' && now >= phase.until) {
      if (phase.isPause) this.close(PAUSE_OVER);
      else this.halfOpen({ reason: 'reset-timeout' });
    }
    return this.phase.state;
  }

  openForMs(now: number): number {
    return this.phase.state === 'open' ? Math.max(0, this.phase.until - now) : 0;
  }

  /** How long a caller should stay away; 0 when a call may start. */
  waitMs(now: number): number {
    this.lastUsedAt = now;
    if (this.stateAt(now) === 'closed') return 0;
    const { phase } = this;
    const { settings } = this.host;
    if (phase.state !== 'half-open')
      return this.forced ? longestResetMs(settings) : this.openForMs(now);
    // With every probe passed, `halfOpenProbes` has been lowered meanwhile.
    const hasRoom = phase.taken < settings.halfOpenProbes || phase.taken === phase.passed;
    return hasRoom || now >= phase.spareAt ? 0 : PROBE_WAIT_MS;
  }

  /** Starts a call, once `waitMs` has allowed it. Each must be settled exactly once. */
  admit(now: number, isInsideProbe = false): Admission {
    const { phase } = this;
    const isProbe = phase.state === 'half-open' && !isInsideProbe;
    this.running++;
    this.lastUsedAt = now;
    this.wasCalled = true;
    if (isProbe) {
      phase.taken++;
      phase.spareAt = now + probePatienceMs(this.host.settings);
    }
    return { phase, isProbe, at: now };
  }

  /** Ends a call that says nothing about the dependency. */
  ignore({ phase, isProbe }: Admission): void {
    this.running--;
    if (!isProbe || phase.state !== 'half-open') return;
    phase.taken--;
    phase.spareAt = -Infinity;
  }

  /** Ends any other call. Gives a promise if that may change the state. */
  settle(
    admission: Admission,
    firing: Firing,
    result: Result,
    now: number,
  ): Promise<void> | undefined {
    const { phase } = admission;
    const { failed, subject, latencyMs } = result;
    const isSlow = latencyMs > (this.host.settings.slowCall?.after ?? Infinity);
    this.running--;
    if (!failed) this.recent.succeeded(latencyMs, now);
    if (this.host.guardsService && !failed) this.odds.succeeded(now);
    else if (this.host.guardsService && this.isClosed) this.odds.failed();
    // A result from before the circuit closed must not be weighed with the new ones.
    if (this.isClosed && !this.isIn(phase)) return undefined;
    if (isSlow) this.breaker.countSlowCall();
    firing.count(failed, subject, now);
    let inARow = 0;
    if (phase.state === 'closed') {
      inARow = phase.failuresInARow = failed ? phase.failuresInARow + 1 : 0;
      phase.isTroubled ||= failed || isSlow;
      if (!phase.isTroubled) return undefined;
    }
    return firing.counted().then(this.react.bind(this, admission, result, isSlow, inARow));
  }

  /** Changes the state if a result that has been counted calls for that. */
  private react(
    { phase, isProbe }: Admission,
    result: Result,
    isSlow: boolean,
    inARow: number,
  ): void {
    if (!this.isIn(phase)) return;
    const { failed, subject, latencyMs } = result;
    const pauseMs = failed ? namedPauseMs(subject, this.host) : 0;
    if (phase.state === 'closed') {
      if (failed) phase.pauseMs = pauseMs;
      // After a named pause, a success shows that it is over.
      this.weigh(phase, inARow, failed || phase.pauseMs === 0);
    } else if (phase.state === 'half-open') {
      const probe = { probeLatencyMs: latencyMs };
      if (failed) this.trip({ reason: 'probe-failed', failures: 1, ...probe }, pauseMs);
      else if (!isProbe) return;
      else if (isSlow) this.trip({ reason: 'probe-slow', ...probe });
      else if (++phase.passed >= this.host.settings.halfOpenProbes) {
        this.close({ reason: 'probe-succeeded', ...probe });
      }
    }
  }

  forceOpen(): void {
    this.open(Infinity, MANUAL);
  }

  reset(): void {
    this.close(MANUAL);
  }

  /** The app called opossum's `open()`, or a health check that it gave opossum failed. */
  openByHand(): void {
    this.open(longestResetMs(this.host.settings), MANUAL);
  }

  shutdown(): void {
    this.resetTimer?.cancel();
    this.breaker.shutdown();
  }

  protected open(forMs: number, cause: Cause, isPause = false): void {
    this.enter({ state: 'open', until: this.host.clock.now() + forMs, isPause }, cause, forMs);
  }

  protected halfOpen(cause: Cause): void {
    this.enter({ state: 'half-open', taken: 0, passed: 0, spareAt: Infinity }, cause);
  }

  protected close(cause: Cause): void {
    this.enter(closed(), cause);
  }

  protected enter(phase: Phase, cause: Cause, forMs = Infinity): void {
    const from = this.phase.state;
    const to = phase.state;
    this.phase = phase;
    if (to === 'closed') this.failedProbes = 0;
    else if (to === 'open' && from === 'half-open') this.failedProbes++;
    if (to === 'closed') this.breaker.forgetCounts();
    else if (from === 'closed' || (to === 'open' && (from !== 'open' || this.forced))) {
      this.openReason = cause.reason;
    }
    this.watchReset();
    if (from === to) return;
    this.breaker.announce(to);
    const resetMs = forMs === Infinity ? undefined : Math.ceil(forMs);
    this.host.announce({ key: this.id, from, to, failures: 0, resetMs, ...cause });
  }

  /** Announces the end of an opening on time. A key gets that timer only if somebody can listen. */
  private watchReset(): void {
    const { clock } = this.host;
    this.resetTimer?.cancel();
    if (this.phase.state !== 'open' || this.forced) return;
    if (this.id !== undefined && !this.breaker.isExposed) return;
    this.resetTimer = clock.setTimer(() => this.stateAt(clock.now()), this.openForMs(clock.now()));
  }

  private weigh(phase: Closed, inARow: number, byFailureRate: boolean): void {
    const { settings } = this.host;
    const { calls, failures, slow } = this.breaker.counts();
    const reaches = (count: number, percentage = Infinity): boolean =>
      calls >= settings.volumeThreshold && count * 100 >= percentage * calls;
    const trip = (reason: string, pauseMs?: number): void => {
      this.trip({ reason, failures: Math.max(inARow, failures) }, pauseMs);
    };
    phase.isTroubled = failures + slow > 0;
    const isDown = this.odds.isOutage(inARow, this.host.clock.now());

    if (isDown && inARow >= (settings.consecutiveFailures ?? Infinity)) {
      trip('consecutive-failures', phase.pauseMs);
    } else if (isDown && byFailureRate && reaches(failures, settings.errorThresholdPercentage)) {
      trip('failure-rate', phase.pauseMs);
    } else if (reaches(slow, settings.slowCall?.thresholdPercentage)) {
      trip('slow-calls');
    }
  }

  /** The jitter only shortens, so a caller who waits `resetTimeout` always finds it over. */
  private trip(cause: Cause, pauseMs = 0): void {
    const failedProbes = this.isClosed ? 0 : this.failedProbes + 1;
    const { settings, guardsService } = this.host;
    if (pauseMs > 0) this.open(pauseMs, cause, true);
    else {
      const resetMs = resetMsOf(settings, failedProbes, guardsService);
      this.open(resetMs * (1 - RESET_JITTER * Math.random()), cause);
    }
  }
}
