import type { Invoke } from '../core/call.js';
import type { Clock } from '../core/clock.js';
import type { ProtectedMethod } from '../core/policy.js';

/** The token under which the testing entry point provides its hooks. */
export const TEST_HOOKS = Symbol.for('nestjs-breakwater:test-hooks');

export interface TestHooks {
  readonly clock?: Clock;
  /** Options are still checked, but no policy acts on a call or a request. */
  readonly policiesOff: boolean;
  /** Wraps the method itself, inside all of its policies. */
  aroundMethod(method: ProtectedMethod, policyNames: readonly string[], next: Invoke): Invoke;
}
