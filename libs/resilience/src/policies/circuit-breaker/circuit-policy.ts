import type { Call, Next } from '../../core/calls/call.js';
import type { Clock } from '../../core/clock.js';
import type { Environment } from '../../core/environment.js';
import { CallTimeoutError, CircuitOpenError, ResilienceError } from '../../core/errors.js';
import {
  DEFAULT_CLASSIFIER,
  guardedTest,
  type Classifier,
} from '../../core/failures/classifier.js';
import { attachVerdict, verdictOn } from '../../core/failures/error-verdict.js';
import type { Policy, PolicyIdentity } from '../../core/policy.js';
import { Attempt, type AttemptHost } from './attempt.js';
import type { CircuitSettings } from './circuit-breaker.settings.js';
import { CircuitCounters, type CircuitStats } from './circuit-counters.js';
import { CircuitGroup } from './circuit-group.js';
import { CircuitLine } from './circuit-line.js';
import { Circuit, type CircuitHost } from './circuit.js';
import type { FleetStore } from './shared/fleet-store.js';
import { SharedCircuit, SharedGroup } from './shared/shared-circuit.js';

const THROTTLED_FOR_MS = 1000;

/** A call that the dependency should be the one to refuse, or that nobody would send again. */
function isPressing({ priority, progress, patient }: Call): boolean {
  const isUnderWay = !!progress?.answered || !!progress?.isAdmitted;
  return priority === 'critical' || priority === 'high' || isUnderWay || !!patient;
}

/** One definition of a breaker: its circuits and its totals. */
export class CircuitPolicy
  implements Policy<CircuitSettings, CircuitStats>, AttemptHost, CircuitHost
{
  readonly name: string;
  readonly clock: Clock;
  readonly counters = new CircuitCounters();
  readonly group: CircuitGroup;
  readonly line: CircuitLine;
  readonly classifier: Classifier;
  guardsService = false;
  /** Hears each latency that goes into the histogram. */
  onLatency: ((ms: number) => void) | undefined;
  private readonly failedCalls = new WeakMap<object, Circuit[]>();

  constructor(
    readonly identity: PolicyIdentity,
    public settings: CircuitSettings,
    readonly environment: Environment,
    store?: FleetStore,
  ) {
    this.name = identity.name;
    this.clock = environment.clock;
    this.line = new CircuitLine(environment);
    const guarded = (option: keyof Classifier) =>
      guardedTest(option, settings[option], DEFAULT_CLASSIFIER[option], this.failed.bind(this));
    this.classifier = {
      isFailure: guarded('isFailure'),
      isFailureResult: guarded('isFailureResult'),
    };
    this.group = store
      ? new SharedGroup(this, identity.place, store)
      : new CircuitGroup(this, identity.place, (id) => new Circuit(this, id));
  }

  /** A running call keeps its timeout, and an open circuit its time. */
  update(settings: CircuitSettings): void {
    this.settings = settings;
    for (const { breaker } of this.group.all()) breaker.showSettings();
  }

  /** Runs a call through its circuit. It waits out a named pause of up to `patienceMs`. */
  async run(
    circuitOf: (call: Call) => Circuit,
    call: Call,
    next: Next,
    patienceMs = 0,
  ): Promise<unknown> {
    const circuit = circuitOf(call);
    const waitMs = this.waitMs(circuit, call, patienceMs);
    if (waitMs > 0) {
      await this.wait(waitMs, call);
      return this.run(circuitOf, call, next, patienceMs - waitMs);
    }
    const outer = call.holds?.find(circuit, Attempt);
    const now = this.clock.now();
    if (circuit.isClosed && circuit.recent.holdsBack(now) && !outer && !isPressing(call)) {
      throw this.refuse(circuit, THROTTLED_FOR_MS);
    }
    const admission = circuit.admit(now, outer?.isProbing);
    if (!admission.isProbe || !(circuit instanceof SharedCircuit)) {
      return await new Attempt(this, circuit, admission, call, outer).run(next);
    }
    // A probe needs one of the fleet's places too.
    const release = await circuit.claim();
    if (release && circuit.isIn(admission.phase) && !call.isCancelled) {
      return new Attempt(this, circuit, admission, call, undefined, release).run(next);
    }
    circuit.ignore(admission);
    release?.('ignored');
    return this.run(circuitOf, call, next);
  }

  /** How long the call must sit out a named pause. Throws if it is cancelled, or must be refused. */
  waitMs(circuit: Circuit, call: Call, patienceMs: number): number {
    call.throwIfCancelled();
    if (circuit.isClosed) return 0;
    if (call.holds?.find(circuit, Attempt)?.isProbing) return 0;
    const waitMs = circuit.waitMs(this.clock.now());
    const mayWait =
      circuit.isPaused &&
      waitMs <= Math.min(patienceMs, call.timeLeftMs, call.patient?.longestWaitMs() ?? Infinity) &&
      this.environment.pauses.fits(waitMs);
    if (waitMs === 0 || mayWait) return waitMs;
    throw this.refuse(circuit, waitMs);
  }

  /** Whether any new call would be refused at present, whatever its key or its patience. */
  get isRefusing(): boolean {
    const { root } = this.group;
    return root.waitMs(this.clock.now()) > 0 && !root.isPaused;
  }

  /** While `isRefusing`, the refusal of a call that has not been made yet. */
  refusalAhead(): CircuitOpenError {
    return this.refuse(this.group.root, this.group.root.waitMs(this.clock.now()));
  }

  private refuse(circuit: Circuit, waitMs: number): CircuitOpenError {
    const error = new CircuitOpenError(this.identity.publicName, waitMs, circuit.id !== undefined);
    this.counters.shortCircuited++;
    this.environment.events.refused(this.name, 'circuit_open');
    circuit.breaker.report('reject', error);
    return error;
  }

  wait(waitMs: number, call: Call): Promise<unknown> {
    call.trace?.waited(this.name, waitMs);
    return this.environment.pauses.wait(waitMs, call);
  }

  /** A service hears of one failure for each call, however often that is tried. */
  hasFailedBefore({ args }: Call, circuit: Circuit): boolean {
    if (!this.guardsService || !circuit.isClosed) return false;
    const circuits = this.failedCalls.get(args) ?? [];
    this.failedCalls.set(args, [...circuits, circuit]);
    return circuits.includes(circuit);
  }

  timeoutError(): CallTimeoutError {
    this.environment.events.refused(this.name, 'timeout');
    return new CallTimeoutError(this.identity.publicName);
  }

  /** The app's classifier is not asked about our own errors: a timeout counts, a refusal never. */
  countsAsFailure(error: unknown): boolean {
    const failure =
      error instanceof ResilienceError
        ? error.code === 'timeout'
        : this.classifier.isFailure(error);
    attachVerdict(error, { circuit: this.identity.publicName, failure });
    return failure;
  }

  deservesFallback(error: unknown): boolean {
    const { publicName } = this.identity;
    if (error instanceof CircuitOpenError) return error.policy === publicName;
    const verdict = verdictOn(error);
    return verdict?.circuit === publicName ? verdict.failure : this.countsAsFailure(error);
  }

  announce(change: Parameters<CircuitHost['announce']>[0]): void {
    this.counters.recordChange(change);
    if (change.to === 'closed') void Promise.resolve().then(this.line.advance);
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

  drain(): void {
    this.line.advance();
  }

  /** Lets the fleet hear the last changes made here. */
  async close(): Promise<void> {
    if (this.group instanceof SharedGroup) await this.group.flush();
    for (const circuit of this.group.all()) circuit.shutdown();
  }

  stats(): CircuitStats {
    const { name, settings, group, counters } = this;
    return { name, critical: settings.critical, ...group.status(), ...counters.snapshot() };
  }
}
