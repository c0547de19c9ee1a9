import type { Call, Invoke } from '../../core/calls/call.js';
import { after, type Completion } from '../../core/calls/completion.js';
import type { Clock } from '../../core/clock.js';
import { DeadlineList } from '../../core/deadline-list.js';
import type { Environment } from '../../core/environment.js';
import { CallTimeoutError, CircuitOpenError, ResilienceError } from '../../core/errors.js';
import { attachVerdict, verdictOn } from '../../core/failures/error-verdict.js';
import { isFailedResult } from '../../core/failures/failed-result.js';
import { orDefaultClassifier } from '../../core/failures/failure-classification.js';
import type { Policy, PolicyIdentity } from '../../core/policy.js';
import { Attempt, type AttemptHost } from './attempt.js';
import type { CircuitSettings } from './circuit-breaker.settings.js';
import { CircuitCounters, type CircuitStats } from './circuit-counters.js';
import { CircuitGroup } from './circuit-group.js';
import { Circuit, type Admission, type CircuitHost } from './circuit.js';
import type { FleetStore } from './shared/fleet-store.js';
import { SharedCircuit, SharedGroup } from './shared/shared-circuit.js';

/** One definition of a breaker: its circuits, its deadlines and its totals. */
export class CircuitPolicy
  implements Policy<CircuitSettings, CircuitStats>, AttemptHost, CircuitHost
{
  readonly name: string;
  readonly clock: Clock;
  readonly counters = new CircuitCounters();
  readonly group: CircuitGroup;
  deadlines: DeadlineList<Attempt> | undefined;
  /** Hears each latency that goes into the histogram. */
  onLatency: ((ms: number) => void) | undefined;

  constructor(
    readonly identity: PolicyIdentity,
    public settings: CircuitSettings,
    private readonly environment: Environment,
    store?: FleetStore,
  ) {
    this.name = identity.name;
    this.clock = environment.clock;
    this.deadlines = this.deadlinesOf(settings);
    this.group = store
      ? new SharedGroup(this, identity.place, store)
      : new CircuitGroup(this, identity.place, (id) => new Circuit(this, id));
  }

  /** A running call keeps its timeout, and an open circuit its time. */
  update(settings: CircuitSettings): void {
    if (settings.timeout !== this.settings.timeout) this.deadlines = this.deadlinesOf(settings);
    this.settings = settings;
  }

  /** Runs a call through its circuit. It waits out a named pause of up to `patienceMs`. */
  run(circuit: Circuit, call: Call, done: Completion, next: Invoke, patienceMs = 0): void {
    const now = this.clock.now();
    const outer = call.held(circuit) as Attempt | undefined;
    const isInsideProbe = outer?.isProbing ?? false;
    const waitMs = isInsideProbe ? 0 : circuit.waitMs(now);
    if (this.turnsAway(circuit, call, done, waitMs, patienceMs, now)) return;
    if (waitMs > 0) {
      const again = this.run.bind(this, circuit, call, done, next, patienceMs - waitMs);
      after(this.wait(waitMs, call), done, again);
      return;
    }
    const admission = circuit.admit(now, isInsideProbe);
    if (admission.isProbe && circuit instanceof SharedCircuit) {
      this.probeForFleet(circuit, admission, call, done, next);
    } else new Attempt(this, circuit, admission, call, done, now, outer).run(next);
  }

  /**
   * Keeps a call that `run` would turn away from spending a permit or a place in a queue. With
   * `waits`, it sits out a named pause here.
   */
  check(
    circuit: Circuit,
    call: Call,
    done: Completion,
    next: Invoke,
    patienceMs: number,
    waits: boolean,
  ): void {
    if (!circuit.isClosed && !(call.held(circuit) as Attempt | undefined)?.isProbing) {
      const now = this.clock.now();
      const waitMs = circuit.waitMs(now);
      if (this.turnsAway(circuit, call, done, waitMs, patienceMs, now)) return;
      if (waits && waitMs > 0) {
        const again = this.check.bind(this, circuit, call, done, next, patienceMs - waitMs, true);
        after(this.wait(waitMs, call), done, again);
        return;
      }
    }
    next(call, done);
  }

  /** The app's classifier is not asked about our own errors: a timeout counts, a refusal never. */
  countsAsFailure(error: unknown): boolean {
    const failure =
      error instanceof ResilienceError
        ? error.code === 'timeout'
        : orDefaultClassifier(this.settings.isFailure)(error);
    attachVerdict(error, { circuit: this.identity.publicName, failure });
    return failure;
  }

  isFailedResult(value: unknown): boolean {
    return isFailedResult(value, this.settings.isFailureResult);
  }

  deservesFallback(error: unknown): boolean {
    const { publicName } = this.identity;
    if (error instanceof CircuitOpenError) return error.policy === publicName;
    const verdict = verdictOn(error);
    return verdict?.circuit === publicName ? verdict.failure : this.countsAsFailure(error);
  }

  announce(change: Parameters<CircuitHost['announce']>[0]): void {
    this.counters.transitions[change.to]++;
    this.environment.events.emit({ type: 'circuit', policy: this.name, ...change });
  }

  failed(error: unknown): void {
    this.environment.events.failed(this.name, error);
  }

  /** Refuses the calls of every key until `reset`. */
  forceOpen(): void {
    this.group.root.forceOpen();
  }

  reset(): void {
    for (const circuit of this.group.all()) circuit.reset();
  }

  /** An instance that starts while the fleet's circuit is open starts open. */
  async start(): Promise<void> {
    if (this.group instanceof SharedGroup) await this.group.catchUp();
  }

  /** Lets the fleet hear the last changes made here. */
  async close(): Promise<void> {
    if (this.group instanceof SharedGroup) await this.group.flush();
    for (const circuit of this.group.all()) circuit.breaker.shutdown();
  }

  stats(): CircuitStats {
    const { name, settings, group, counters } = this;
    return { name, critical: settings.critical, ...group.status(), ...counters.snapshot() };
  }

  /** Ends a call that is cancelled, or that may not wait as long as it would have to. */
  private turnsAway(
    circuit: Circuit,
    { cancellation }: Call,
    done: Completion,
    waitMs: number,
    patienceMs: number,
    now: number,
  ): boolean {
    if (cancellation.cancelled) done.reject(cancellation.reason);
    else if (waitMs === 0) return false;
    else if (circuit.isPaused && waitMs <= patienceMs && !this.environment.pauses.closed)
      return false;
    else done.reject(this.refusal(circuit, waitMs, now));
    return true;
  }

  private wait(waitMs: number, call: Call): Promise<void> {
    call.trace?.waited(this.name, waitMs);
    return this.environment.pauses.wait(waitMs, call.cancellation);
  }

  private refusal({ breaker }: Circuit, waitMs: number, now: number): CircuitOpenError {
    const error = new CircuitOpenError(this.identity.publicName, waitMs);
    this.counters.shortCircuited++;
    this.environment.events.refused(this.name, 'circuit_open');
    breaker.touch(now);
    breaker.report('reject', error);
    return error;
  }

  private probeForFleet(
    circuit: SharedCircuit,
    probe: Admission,
    call: Call,
    done: Completion,
    next: Invoke,
  ): void {
    after(circuit.claim(), done, (release) => {
      if (release && circuit.isIn(probe.phase) && !call.cancellation.cancelled) {
        const attempt = new Attempt(this, circuit, probe, call, done, this.clock.now());
        attempt.onOutcome = release;
        attempt.run(next);
        return;
      }
      circuit.ignore(probe);
      release?.('ignored');
      this.run(circuit, call, done, next);
    });
  }

  private deadlinesOf({ timeout }: CircuitSettings): DeadlineList<Attempt> | undefined {
    if (timeout === undefined) return undefined;
    return new DeadlineList<Attempt>(this.clock, timeout, (attempt) => {
      this.environment.events.refused(this.name, 'timeout');
      attempt.timeOut(new CallTimeoutError(this.identity.publicName));
    });
  }
}
