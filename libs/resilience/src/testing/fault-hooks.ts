import type { Next } from '../core/calls/call.js';
import { AppClock, type Clock } from '../core/clock.js';
import type { FaultTarget } from '../core/environment.js';
import { Pauses } from '../core/pauses.js';
import { TEST_HOOKS, type TestHooks } from '../nest/test-hooks.js';

interface Fault<T> {
  readonly value: T;
  callsLeft: number;
}

/** Uses up one call of the first target that has a fault. */
function take<T>(faults: Map<string, Fault<T>>, targets: readonly string[]): Fault<T> | undefined {
  for (const target of targets) {
    const fault = faults.get(target);
    if (!fault) continue;
    if (--fault.callsLeft === 0) faults.delete(target);
    return fault;
  }
  return undefined;
}

/** Holds one application's injected faults, and applies them just outside each method. */
export class FaultHooks implements TestHooks {
  readonly token = TEST_HOOKS;
  readonly targets = new Set<string>();
  readonly failures = new Map<string, Fault<unknown>>();
  readonly delays = new Map<string, Fault<number>>();
  readonly pauses: Pauses;

  constructor(
    readonly clock: Clock | undefined,
    readonly policiesOff: boolean,
  ) {
    this.pauses = new Pauses(clock ?? new AppClock());
  }

  readonly aroundMethod = ({ name, uses }: FaultTarget, next: Next): Next => {
    const targets = [name, ...uses.map(({ policy }) => policy.identity.name)];
    for (const target of targets) this.targets.add(target);
    return async (call) => {
      const delay = take(this.delays, targets);
      const failure = take(this.failures, targets);
      if (delay) {
        await this.pauses.wait(delay.value, call);
        call.throwIfCancelled();
      }
      if (failure) throw failure.value;
      return next(call);
    };
  };
}
