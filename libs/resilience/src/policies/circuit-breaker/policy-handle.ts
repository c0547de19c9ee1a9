import { isObservable, lastValueFrom } from 'rxjs';
import { Call, type Invoke } from '../../core/calls/call.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import type { CircuitState } from '../../core/events.js';
import { show } from '../../core/option-schemas.js';
import type { CircuitStats } from './circuit-counters.js';
import type { CircuitHandle } from './circuit-handle.js';
import type { CircuitPolicy } from './circuit-policy.js';
import type { Circuit } from './circuit.js';
import { withFallback } from './fallback.js';

type Job = (signal?: AbortSignal) => unknown;

const NO_ARGUMENTS: unknown[] = [];

/** In `execute`, the function to run stands in the place of the call's instance. */
function runJob({ self, cancellation }: Call): Promise<unknown> {
  try {
    const result = (self as Job)((self as Job).length > 0 ? cancellation.signal : undefined);
    if (result instanceof Promise) return result;
    return isObservable(result) ? lastValueFrom(result) : Promise.resolve(result);
  } catch (error) {
    return Promise.reject(error);
  }
}

/** Holds a key, not a circuit, so it stays true after that circuit is evicted. */
export class PolicyHandle implements CircuitHandle {
  private readonly invoke: Invoke;

  constructor(
    private readonly policy: CircuitPolicy,
    private readonly key: unknown,
  ) {
    if (key !== undefined) policy.group.forKey(key);
    // An unnamed circuit's fallback is written for its method's arguments.
    const fallback = policy.identity.generated ? undefined : policy.settings.fallback;
    // A signal costs more than all the rest of a call, so only a function that asks gets one.
    const run: Invoke = (call) => policy.run(this.gate(), call, runJob);
    this.invoke = typeof fallback === 'function' ? withFallback(policy, fallback, run) : run;
  }

  get state(): CircuitState {
    const { group, clock } = this.policy;
    return this.key === undefined ? group.census().state : this.gate().stateAt(clock.now());
  }

  execute<T>(work: (signal: AbortSignal) => T | PromiseLike<T>): Promise<T> {
    if (typeof work !== 'function') return this.misused(`takes a function, not ${show(work)}`);
    if (this.key === undefined && this.policy.group.table) {
      return this.misused('needs the key of this keyed circuit: get(name, key)');
    }
    return this.invoke(new Call(work, NO_ARGUMENTS)) as Promise<T>;
  }

  stats(): CircuitStats {
    return this.policy.stats();
  }

  forceOpen(): void {
    this.own().forceOpen();
  }

  reset(): void {
    const circuits = this.key === undefined ? this.policy.group.all() : [this.own()];
    for (const circuit of circuits) circuit.reset();
  }

  private own(): Circuit {
    const { group } = this.policy;
    return this.key === undefined ? group.root : group.forKey(this.key);
  }

  private gate(): Circuit {
    const { root } = this.policy.group;
    return root.forced ? root : this.own();
  }

  private misused(cause: string): Promise<never> {
    const place = `Circuit ${this.policy.identity.name}`;
    return Promise.reject(new ResilienceConfigError(place, `execute ${cause}`));
  }
}
