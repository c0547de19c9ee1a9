import { Call, currentContext, type Invoke } from '../../core/calls/call.js';
import { promised } from '../../core/calls/completion.js';
import { MethodRunner } from '../../core/calls/method-runner.js';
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

const NO_ARGUMENTS: unknown[] = [];

/** In `execute`, the function to run stands in the place of the call's instance. */
function runWork(this: object, signal?: unknown): unknown {
  return (this as (signal: unknown) => unknown)(signal);
}

function runnerOf(signalIndex: number | undefined): Invoke {
  const settings = { original: runWork, signalIndex, setsContext: true, isInnermost: true };
  return new MethodRunner(settings).invoke;
}

/** A signal costs more than all the rest of a call, so only a function that asks gets one. */
const withSignal = runnerOf(0);
const withoutSignal = runnerOf(undefined);

/** Holds a key, not a circuit, so it stays true after that circuit is evicted. */
class Handle implements CircuitHandle {
  private readonly invoke: Invoke;

  constructor(
    private readonly policy: CircuitPolicy,
    private readonly key: unknown,
  ) {
    if (key !== undefined) policy.group.forKey(key);
    const run: Invoke = (call, done) => {
      const takesSignal = (call.self as () => void).length > 0;
      policy.run(this.gate(), call, done, takesSignal ? withSignal : withoutSignal);
    };
    // An unnamed circuit's fallback is written for its method's arguments.
    const fallback = policy.identity.generated ? undefined : policy.settings.fallback;
    this.invoke =
      typeof fallback === 'function'
        ? withFallback(
            policy,
            () => this.gate(),
            (_call, error) => fallback(error),
            run,
          )
        : run;
  }

  get state(): CircuitState {
    const { group, clock } = this.policy;
    return this.lacksKey ? group.status().state : this.gate().stateAt(clock.now());
  }

  get opossum(): CircuitOpossum {
    if (this.lacksKey) throw this.needsKey('opossum');
    return this.own().opossum;
  }

  execute<T>(work: (signal: AbortSignal) => T | PromiseLike<T>): Promise<T> {
    if (typeof work !== 'function') {
      return Promise.reject(this.misuse(`execute takes a function, not ${show(work)}`));
    }
    if (this.lacksKey) return Promise.reject(this.needsKey('execute'));
    const context = currentContext();
    const call = new Call(work, NO_ARGUMENTS);
    call.origin = context?.origin;
    call.holds = context?.holds;
    return promised(this.invoke, call) as Promise<T>;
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
