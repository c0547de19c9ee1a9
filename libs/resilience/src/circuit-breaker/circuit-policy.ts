import type { Call, Invoke } from '../common/call.js';
import type { Clock } from '../common/clock.js';
import { DeadlineList } from '../common/deadline-list.js';
import { CallTimeoutError, CircuitOpenError, ResilienceError } from '../common/errors.js';
import type { ResilienceEvents } from '../common/events.js';
import { orDefaultClassifier, type ErrorPredicate } from '../common/failure-classification.js';
import type { CircuitStats } from '../common/policy-stats.js';
import type { FeatureContext, PolicyIdentity } from '../common/policy.js';
import { Attempt, type AttemptHost, type Target } from './attempt.js';
import { carrierFactory } from './carrier.js';
import { CircuitCounters } from './circuit-counters.js';
import { CircuitGroup } from './circuit-group.js';
import type { CircuitSettings } from './circuit-settings.js';
import { Circuit, type CircuitHost } from './circuit.js';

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
    { clock, events }: FeatureContext,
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
    this.group = new CircuitGroup(host, identity.place, (id) => new Circuit(host, id));
  }

  /** The app's own classifier, if it gave one. */
  get isFailure(): ErrorPredicate | undefined {
    return this.settings.isFailure;
  }

  /** The app's classifier is not asked about our own errors: a timeout counts, a refusal never. */
  countsAsFailure(error: unknown): boolean {
    return error instanceof ResilienceError ? error.code === 'timeout' : this.classify(error);
  }

  deservesFallback(error: unknown): boolean {
    const refusedHere =
      error instanceof CircuitOpenError && error.policy === this.identity.publicName;
    return refusedHere || this.countsAsFailure(error);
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

  run(circuit: Circuit, call: Call, target: Target): Promise<unknown> {
    if (call.cancellation?.cancelled) return Promise.reject(call.cancellation.reason);
    const now = this.clock.now();
    const waitMs = circuit.waitMs(now);
    if (waitMs > 0) return this.refuse(waitMs);
    return circuit.carrier.fire(new Attempt(this, circuit, circuit.admit(now), call, target, now));
  }

  refuse(waitMs: number): Promise<never> {
    this.counters.shortCircuited++;
    this.events.refused(this.identity.name, 'circuit_open');
    return Promise.reject(new CircuitOpenError(this.identity.publicName, waitMs));
  }

  stats(): CircuitStats {
    const { name } = this.identity;
    const { critical } = this.settings;
    return { name, critical, ...this.group.census(), ...this.counters.snapshot() };
  }

  private expire(attempt: Attempt): void {
    this.counters.timeouts++;
    this.events.refused(this.identity.name, 'timeout');
    attempt.timeOut(new CallTimeoutError(this.identity.publicName));
  }
}
