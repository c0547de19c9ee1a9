import type { Call, Invoke } from '../../core/calls/call.js';
import type { Clock } from '../../core/clock.js';
import { DeadlineList } from '../../core/deadline-list.js';
import type { Environment } from '../../core/environment.js';
import {
  CallTimeoutError,
  CircuitOpenError,
  rejectSoon,
  ResilienceError,
} from '../../core/errors.js';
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
  run(circuit: Circuit, call: Call, next: Invoke, patienceMs = 0): Promise<unknown> {
    if (call.cancellation.cancelled) return Promise.reject(call.cancellation.reason);
    const now = this.clock.now();
    const outer = call.held(circuit) as Attempt | undefined;
    const isInsideProbe = outer?.isProbing ?? false;
    const waitMs = isInsideProbe ? 0 : circuit.waitMs(now);
    if (waitMs > 0) {
      if (!this.mayWait(circuit, waitMs, patienceMs)) return this.refuse(circuit, waitMs, now);
      return this.wait(waitMs, call).then(() => this.run(circuit, call, next, patienceMs - waitMs));
    }
    const admission = circuit.admit(now, isInsideProbe);
    if (admission.isProbe && circuit instanceof SharedCircuit) {
      return this.probeForFleet(circuit, admission, call, next);
    }
    return new Attempt(this, circuit, admission, call, now, outer).run(next);
  }

  /** Keeps a call that `run` would turn away from spending a permit or a place in a queue. */
  check(
    circuit: Circuit,
    call: Call,
    next: Invoke,
    patienceMs: number,
    waits: boolean,
  ): Promise<unknown> {
    if (circuit.isClosed || (call.held(circuit) as Attempt | undefined)?.isProbing)
      return next(call);
    if (call.cancellation.cancelled) return Promise.reject(call.cancellation.reason);
    const now = this.clock.now();
    const waitMs = circuit.waitMs(now);
    if (waitMs === 0) return next(call);
    if (!this.mayWait(circuit, waitMs, patienceMs)) return this.refuse(circuit, waitMs, now);
    if (!waits) return next(call);
    return this.wait(waitMs, call).then(() =>
      this.check(circuit, call, next, patienceMs - waitMs, true),
    );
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

  private mayWait(circuit: Circuit, waitMs: number, patienceMs: number): boolean {
    return circuit.isPaused && waitMs <= patienceMs && !this.environment.pauses.closed;
  }

  private wait(waitMs: number, call: Call): Promise<void> {
    call.trace?.waited(this.name, waitMs);
    return this.environment.pauses.wait(waitMs, call.cancellation);
  }

  private refuse({ breaker }: Circuit, waitMs: number, now: number): Promise<never> {
    const error = new CircuitOpenError(this.identity.publicName, waitMs);
    this.counters.shortCircuited++;
    this.environment.events.refused(this.name, 'circuit_open');
    breaker.touch(now);
    breaker.report('reject', error);
    return rejectSoon(error);
  }

  private async probeForFleet(circuit: SharedCircuit, probe: Admission, call: Call, next: Invoke) {
    const release = await circuit.claim();
    if (release && circuit.isIn(probe.phase) && !call.cancellation.cancelled) {
      const attempt = new Attempt(this, circuit, probe, call, this.clock.now());
      attempt.onOutcome = release;
      return attempt.run(next);
    }
    circuit.ignore(probe);
    release?.('ignored');
    return this.run(circuit, call, next);
  }

  private deadlinesOf({ timeout }: CircuitSettings): DeadlineList<Attempt> | undefined {
    if (timeout === undefined) return undefined;
    return new DeadlineList<Attempt>(this.clock, timeout, (attempt) => {
      this.environment.events.refused(this.name, 'timeout');
      attempt.timeOut(new CallTimeoutError(this.identity.publicName));
    });
  }
}
