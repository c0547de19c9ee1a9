import { Call, type Next } from '../../core/calls/call.js';
import { currentContext } from '../../core/calls/context.js';
import { MethodRunner } from '../../core/calls/method-runner.js';
import { runInside } from '../../core/calls/nesting.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import type { CircuitState } from '../../core/events.js';
import { show } from '../../core/option-schemas.js';
import type { PolicyCatalog } from '../../core/policy-catalog.js';
import type { CircuitStats } from './circuit-counters.js';
import type { CircuitPolicy } from './circuit-policy.js';
import type { Circuit } from './circuit.js';
import { withFallback } from './fallback.js';
import type { CircuitOpossum } from './opossum-breaker.js';

/** One circuit, or all the keys of a keyed one. */
export interface CircuitHandle {
  /** For all the keys of a keyed circuit, the worst state of any. */
  readonly state: CircuitState;
  /**
   * The circuit's opossum breaker, for its statistics, events and plug-ins. Each key has its own.
   *
   * @example
   * new PrometheusMetrics({ circuits: [circuits.get('payments').opossum] });
   */
  readonly opossum: CircuitOpossum;
  /**
   * Runs `work` through the circuit. If `work` declares a parameter, it gets a signal that fires
   * on timeout. A fallback function in the module's `circuits` applies.
   *
   * @example
   * const response = await circuits.get('rates').execute((signal) => fetch(url, { signal }));
   */
  execute<T>(work: (signal: AbortSignal) => T | PromiseLike<T>): Promise<T>;
  /** The status and the totals since boot, over all keys. */
  stats(): CircuitStats;
  /** Refuses every call until `reset()`. */
  forceOpen(): void;
  /** Closes the circuit and forgets its recent failures. */
  reset(): void;
}

/** Looks at, runs calls through, and overrides the application's circuits. */
export class CircuitRegistry {
  /** @internal */
  constructor(private readonly circuits: PolicyCatalog<CircuitPolicy>) {}

  /**
   * A circuit by its name, or by `Class.method` if it has none. For a keyed circuit, `key` picks
   * one of them; without it, the handle stands for all.
   *
   * @example
   * circuits.get('webhooks', 'hooks.example.com').reset();
   */
  get(name: string, key?: string | number | bigint): CircuitHandle {
    return new Handle(this.circuits.get(name, 'CircuitRegistry.get'), key);
  }

  /** The status and totals of every circuit. */
  stats(): CircuitStats[] {
    return this.circuits.all().map((policy) => policy.stats());
  }
}

/** Holds a key, not a circuit, so it stays true after that circuit is evicted. */
class Handle implements CircuitHandle {
  constructor(
    private readonly policy: CircuitPolicy,
    private readonly key: unknown,
  ) {
    if (key !== undefined) policy.group.forKey(key);
  }

  get state(): CircuitState {
    const { group, clock } = this.policy;
    return this.key === undefined && group.hasMany
      ? group.status().state
      : this.gate().stateAt(clock.now());
  }

  get opossum(): CircuitOpossum {
    if (this.lacksKey) throw this.needsKey('opossum');
    return this.own().opossum;
  }

  async execute<T>(work: (signal: AbortSignal) => T | PromiseLike<T>): Promise<T> {
    if (typeof work !== 'function')
      throw this.misuse(`execute takes a function, not ${show(work)}`);
    if (this.lacksKey) throw this.needsKey('execute');
    const { policy } = this;
    const isTaken = work.length > 0;
    const runner = new MethodRunner({
      original: (signal) => work(signal as AbortSignal),
      signalIndex: isTaken ? 0 : undefined,
      setsContext: true,
      isInnermost: true,
    });
    const gate = this.gate.bind(this);
    const attempt = (call: Call, next: Next) => policy.run(gate, call, next);
    // An unnamed circuit's fallback is written for its method's arguments.
    const fallback = policy.identity.generated ? undefined : policy.settings.fallback;
    const fallBack =
      typeof fallback === 'function' &&
      withFallback(policy, gate, (_call, error) => fallback(error));
    const run: Next = fallBack
      ? (call) => fallBack(call, (same) => attempt(same, runner.run))
      : (call) => policy.line.patiently(attempt, gate)(call, runner.run);
    const outer = currentContext()?.call;
    return (await runInside(outer, new Call(this, []), run, { isTaken }, policy.environment)) as T;
  }

  stats(): CircuitStats {
    return this.policy.stats();
  }

  forceOpen(): void {
    this.own().forceOpen();
  }

  reset(): void {
    (this.key === undefined ? this.policy : this.own()).reset();
  }

  private get lacksKey(): boolean {
    return this.key === undefined && this.policy.group.isKeyed;
  }

  private own(): Circuit {
    const { group } = this.policy;
    return this.key === undefined ? group.root : group.forKey(this.key);
  }

  private gate(): Circuit {
    const { root } = this.policy.group;
    return root.forced ? root : this.own();
  }

  private needsKey(member: string): Error {
    return this.misuse(`${member} needs the key of this keyed circuit: get(name, key)`);
  }

  private misuse(cause: string): Error {
    return new ResilienceConfigError(`Circuit ${this.policy.name}`, cause);
  }
}
