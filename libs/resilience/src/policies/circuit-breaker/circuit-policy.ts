import type { Call, Invoke } from '../../core/calls/call.js';
import type { Clock } from '../../core/clock.js';
import { DeadlineList } from '../../core/deadline-list.js';
import type { Environment } from '../../core/environment.js';
import { attachVerdict, verdictOn } from '../../core/failures/error-verdict.js';
import {
  CallTimeoutError,
  CircuitOpenError,
  rejectSoon,
  ResilienceError,
} from '../../core/errors.js';
import type { ResilienceEvents } from '../../core/events.js';
import {
  orDefaultClassifier,
  type ErrorPredicate,
} from '../../core/failures/failure-classification.js';
import type { PolicyIdentity } from '../../core/policy.js';
import { Attempt, type AttemptHost } from './attempt.js';
import { carrierFactory } from './carrier.js';
import { CircuitCounters } from './circuit-counters.js';
import type { CircuitStats } from './circuit-counters.js';
import { CircuitGroup } from './circuit-group.js';
import type { CircuitSettings } from './circuit-breaker.settings.js';
import { Circuit, type CircuitHost, type Phase } from './circuit.js';
import type { FleetStore } from './shared/fleet-store.js';
import { SharedCircuit } from './shared/shared-circuit.js';
import { SharedGroup } from './shared/shared-group.js';

/** One definition of a breaker: its circuits, its deadlines and its totals. */
export class CircuitPolicy implements AttemptHost {
  readonly clock: Clock;
  readonly counters = new CircuitCounters();
  readonly deadlines: DeadlineList<Attempt> | undefined;
  readonly group: CircuitGroup;
  private readonly events: ResilienceEvents;
  private readonly classify: ErrorPredicate;

  constructor(
    readonly identity: PolicyIdentity,
    readonly settings: CircuitSettings,
    { clock, events }: Environment,
    store?: FleetStore,
  ) {
    this.clock = clock;
    this.events = events;
    this.classify = orDefaultClassifier(settings.isFailure);
    const { timeout } = settings;
    if (timeout !== undefined) {
      this.deadlines = new DeadlineList(clock, timeout, this.expire.bind(this));
    }
    const host: CircuitHost = {
      settings,
      clock,
      createCarrier: carrierFactory(identity.name),
      announce: (change) => {
        this.counters.transitions[change.to]++;
        events.emit({ type: 'circuit', policy: identity.name, ...change });
      },
    };
    this.group = store
      ? new SharedGroup(host, identity.place, store)
      : new CircuitGroup(host, identity.place, (id) => new Circuit(host, id));
  }

  /** The app's own classifier, if it gave one. */
  get isFailure(): ErrorPredicate | undefined {
    return this.settings.isFailure;
  }

  /** The app's classifier is not asked about our own errors: a timeout counts, a refusal never. */
  countsAsFailure(error: unknown): boolean {
    const failure =
      error instanceof ResilienceError ? error.code === 'timeout' : this.classify(error);
    attachVerdict(error, { circuit: this.identity.publicName, failure });
    return failure;
  }

  deservesFallback(error: unknown): boolean {
    const { publicName } = this.identity;
    if (error instanceof CircuitOpenError) return error.policy === publicName;
    const verdict = verdictOn(error);
    return verdict?.circuit === publicName ? verdict.failure : this.countsAsFailure(error);
  }

  /** A stage that passes each call, with its circuit, to `enter`. */
  stage(enter: (circuit: Circuit, call: Call) => Promise<unknown>): Invoke {
    return (call) => {
      let circuit: Circuit;
      try {
        circuit = this.group.forArguments(call.self, call.args);
      } catch (error) {
        return Promise.reject(error);
      }
      return enter(circuit, call);
    };
  }

  run(circuit: Circuit, call: Call, next: Invoke): Promise<unknown> {
    if (call.cancellation.cancelled) return Promise.reject(call.cancellation.reason);
    const now = this.clock.now();
    const waitMs = circuit.waitMs(now);
    if (waitMs > 0) return this.refuse(waitMs);
    const phase = circuit.admit(now);
    if (phase.state === 'half-open' && circuit instanceof SharedCircuit) {
      return this.probeForFleet(circuit, phase, call, next);
    }
    return circuit.carrier.fire(new Attempt(this, circuit, phase, call, next, now));
  }

  refuse(waitMs: number): Promise<never> {
    this.counters.shortCircuited++;
    this.events.refused(this.identity.name, 'circuit_open');
    return rejectSoon(new CircuitOpenError(this.identity.publicName, waitMs));
  }

  /** An instance that starts while the fleet's circuit is open starts open. */
  async start(): Promise<void> {
    if (this.group instanceof SharedGroup) await this.group.catchUp();
  }

  /** Lets the fleet hear the last changes made here. */
  async close(): Promise<void> {
    if (this.group instanceof SharedGroup) await this.group.flush();
  }

  stats(): CircuitStats {
    const { name } = this.identity;
    const { critical } = this.settings;
    return { name, critical, ...this.group.census(), ...this.counters.snapshot() };
  }

  private async probeForFleet(circuit: SharedCircuit, phase: Phase, call: Call, next: Invoke) {
    const release = await circuit.claim();
    const now = this.clock.now();
    if (release && circuit.isIn(phase) && !call.cancellation.cancelled) {
      return circuit.carrier.fire(new Attempt(this, circuit, phase, call, next, now, release));
    }
    circuit.settle(phase, 'ignored', 0, now);
    release?.('ignored');
    return this.run(circuit, call, next);
  }

  private expire(attempt: Attempt): void {
    this.events.refused(this.identity.name, 'timeout');
    attempt.timeOut(new CallTimeoutError(this.identity.publicName));
  }
}
