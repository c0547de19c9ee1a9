import type { CircuitEvent, CircuitState } from '../../core/events.js';
import { retryAfterMs } from '../../core/failures/retry-after.js';
import type { CircuitSettings } from './circuit-breaker.settings.js';
import {
  OpossumBreaker,
  type BreakerHost,
  type BreakerListener,
  type CircuitOpossum,
} from './opossum-breaker.js';

/** `ignored` says nothing about the dependency. */
export type AttemptOutcome = 'success' | 'failure' | 'ignored';

interface Closed {
  readonly state: 'closed';
  failuresInARow: number;
  /** Successes on their way through opossum's promise, which a reported failure can overtake. */
  dueSuccesses: number;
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
}

export type Cause = Pick<CircuitEvent, 'reason' | 'probeLatencyMs'> & { failures?: number };

/** What all the circuits of one policy have in common. */
export interface CircuitHost extends BreakerHost {
  readonly settings: CircuitSettings;
  announce(change: Omit<CircuitEvent, 'type' | 'policy'>): void;
}

export const PROBE_WAIT_MS = 1000;
export const PAUSE_OVER: Cause = { reason: 'retry-after' };
const MANUAL: Cause = { reason: 'manual' };
const RESET_JITTER = 0.1;
const SHORTEST_PATIENCE_MS = 1000;
/** How far opossum's timer may be ahead of our clock, or the fleet's, and still mean the same. */
const TIMER_SKEW_MS = 100;

/** How long a probe keeps its place. */
export function probePatienceMs({ timeout, resetTimeout }: CircuitSettings): number {
  return Math.max(timeout === undefined ? resetTimeout : 2 * timeout, SHORTEST_PATIENCE_MS);
}

function closed(): Closed {
  return { state: 'closed', failuresInARow: 0, dueSuccesses: 0, isTroubled: false, pauseMs: 0 };
}

/** Admits calls to an opossum breaker, and opens it by the counts that it keeps. */
export class Circuit implements BreakerListener {
  readonly breaker: OpossumBreaker;
  running = 0;
  lastUsedAt: number;
  /** Why it last opened. */
  openReason: string | undefined;
  protected phase: Phase = closed();

  constructor(
    protected readonly host: CircuitHost,
    /** A digest of its key, if it has one. */
    readonly id?: string,
  ) {
    this.breaker = new OpossumBreaker(host, this);
    this.lastUsedAt = host.clock.now();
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
    const opossum = this.breaker.expose();
    if (opossum.closed && !this.isClosed) this.openBreaker();
    if (this.phase.state === 'half-open') this.breaker.halfOpen();
    return opossum;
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
    const { halfOpenProbes, resetTimeout } = this.host.settings;
    if (phase.state !== 'half-open') return this.forced ? resetTimeout : this.openForMs(now);
    // With every probe passed, `halfOpenProbes` has been lowered meanwhile.
    const hasRoom = phase.taken < halfOpenProbes || phase.taken === phase.passed;
    return hasRoom || now >= phase.spareAt ? 0 : PROBE_WAIT_MS;
  }

  /** Starts a call, once `waitMs` has allowed it. Each must be settled exactly once. */
  admit(now: number, isInsideProbe = false): Admission {
    const { phase } = this;
    const isProbe = phase.state === 'half-open' && !isInsideProbe;
    this.running++;
    if (isProbe) {
      phase.taken++;
      phase.spareAt = now + probePatienceMs(this.host.settings);
    }
    return { phase, isProbe };
  }

  /** Ends a call that says nothing about the dependency. */
  ignore({ phase, isProbe }: Admission): void {
    this.running--;
    if (!isProbe || phase.state !== 'half-open') return;
    phase.taken--;
    phase.spareAt = -Infinity;
  }

  /** Ends a call that opossum can count from its promise, if it is that ordinary. */
  leaveToOpossum({ phase }: Admission, failed: boolean, latencyMs: number, now: number): boolean {
    if (!this.isIn(phase) || phase.state !== 'closed' || this.isSlow(latencyMs)) return false;
    // Of results in one turn, opossum counts the successes first, so runs are counted here.
    const failuresInARow = failed ? phase.failuresInARow + 1 : 0;
    if (failuresInARow >= (this.host.settings.consecutiveFailures ?? Infinity)) return false;
    phase.failuresInARow = failuresInARow;
    if (!failed) phase.dueSuccesses++;
    this.running--;
    this.breaker.touch(now);
    return true;
  }

  /** Ends any other call. `subject` is its value or its error. */
  settle(
    { phase, isProbe }: Admission,
    failed: boolean,
    subject: unknown,
    latencyMs: number,
  ): void {
    const { breaker } = this;
    const isSlow = this.isSlow(latencyMs);
    this.running--;
    // A result from before the circuit closed must not be weighed with the new ones.
    if (this.isClosed && !this.isIn(phase)) return;
    breaker.touch(this.host.clock.now());
    if (phase.state === 'closed' && this.isIn(phase)) {
      phase.failuresInARow = failed ? phase.failuresInARow + 1 : 0;
      phase.isTroubled ||= isSlow;
      if (!failed) phase.dueSuccesses++;
      if (isSlow) breaker.countSlowCall();
    }
    if (failed) breaker.report('failure', subject, latencyMs, []);
    else breaker.reportSuccess(subject, latencyMs);
    if (failed) this.onFailure(subject);

    if (phase.state !== 'half-open' || !this.isIn(phase)) return;
    const probe = { probeLatencyMs: latencyMs };
    if (failed) this.trip({ reason: 'probe-failed', failures: 1, ...probe }, retryAfterMs(subject));
    else if (!isProbe) return;
    else if (isSlow) this.trip({ reason: 'probe-slow', ...probe });
    else if (++phase.passed >= this.host.settings.halfOpenProbes) {
      this.close({ reason: 'probe-succeeded', ...probe });
    }
  }

  forceOpen(): void {
    this.open(Infinity, MANUAL);
  }

  reset(): void {
    this.close(MANUAL);
  }

  onSuccess(): void {
    const { phase } = this;
    if (phase.state !== 'closed') return;
    if (phase.dueSuccesses > 0) phase.dueSuccesses--;
    // After a named pause, a success shows that it is over.
    if (phase.isTroubled) this.weigh(phase, phase.pauseMs === 0);
  }

  onFailure(error: unknown): void {
    const { phase } = this;
    if (phase.state !== 'closed') return;
    phase.isTroubled = true;
    phase.pauseMs = retryAfterMs(error);
    this.weigh(phase, true);
  }

  /** The app called opossum's `open()`, or a health check that it gave opossum failed. */
  onOpen(): void {
    if (this.phase.state !== 'open') this.open(this.host.settings.resetTimeout, MANUAL);
  }

  onHalfOpen(): void {
    const { clock } = this.host;
    const look = (): void => void this.stateAt(clock.now());
    const leftMs = this.openForMs(clock.now());
    // Its timer cannot be changed, so it also fires for a circuit that was since opened for longer.
    if (leftMs > TIMER_SKEW_MS) this.openBreaker();
    else if (leftMs > 0) clock.setTimer(look, leftMs);
    else look();
  }

  onClose(): void {
    if (!this.isClosed) this.reset();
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
    if (to === 'closed') this.breaker.close();
    else if (to === 'open' || from === 'closed') {
      if (from !== 'open' || this.forced) this.openReason = cause.reason;
      this.openBreaker();
    }
    if (to === 'half-open') this.breaker.halfOpen();
    if (from === to) return;
    const resetMs = forMs === Infinity ? undefined : Math.ceil(forMs);
    this.host.announce({ key: this.id, from, to, failures: 0, resetMs, ...cause });
  }

  /** An open opossum has a timer, so that of a key is opened only if somebody can see it. */
  private openBreaker(): void {
    if (this.id !== undefined && !this.breaker.isExposed) return;
    this.breaker.open(this.openForMs(this.host.clock.now()));
  }

  private isSlow(latencyMs: number): boolean {
    return latencyMs > (this.host.settings.slowCall?.after ?? Infinity);
  }

  private weigh(phase: Closed, byFailureRate: boolean): void {
    const { clock, settings } = this.host;
    const { failures, slow, ...counted } = this.breaker.counts(clock.now());
    const calls = counted.calls + phase.dueSuccesses;
    const reaches = (count: number, percentage = Infinity): boolean =>
      calls >= settings.volumeThreshold && count * 100 >= percentage * calls;
    const trip = (reason: string, pauseMs?: number): void => {
      this.trip({ reason, failures: Math.max(phase.failuresInARow, failures) }, pauseMs);
    };
    phase.isTroubled = failures + slow > 0;

    if (phase.failuresInARow >= (settings.consecutiveFailures ?? Infinity)) {
      trip('consecutive-failures', phase.pauseMs);
    } else if (byFailureRate && reaches(failures, settings.errorThresholdPercentage)) {
      trip('failure-rate', phase.pauseMs);
    } else if (reaches(slow, settings.slowCall?.thresholdPercentage)) {
      trip('slow-calls');
    }
  }

  /** The jitter only shortens, so a caller who waits `resetTimeout` always finds it over. */
  private trip(cause: Cause, pauseMs = 0): void {
    if (pauseMs > 0) this.open(pauseMs, cause, true);
    else this.open(this.host.settings.resetTimeout * (1 - RESET_JITTER * Math.random()), cause);
  }
}
