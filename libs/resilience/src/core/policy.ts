import type { Invoke } from './call.js';
import type { Clock } from './clock.js';
import type { ResilienceEvents } from './events.js';

export interface PolicyIdentity {
  /** For registries, events, logs and metrics: the given name, or `Class.method`. */
  readonly name: string;
  /** For errors, headers and Redis keys: the given name, or a digest that hides the class's name. */
  readonly publicName: string;
  readonly generated: boolean;
  /** Where it was defined, for error messages. */
  readonly place: string;
}

/** What a policy may know of the method it protects. */
export interface ProtectedMethod {
  /** Such as `Billing.charge`. */
  readonly name: string;
  readonly owner: abstract new (...args: never[]) => object;
  /** Whether an HTTP route leads straight to it. */
  readonly isRoute: boolean;
  /** The position of the `@CallSignal()` parameter. */
  readonly signalIndex: number | undefined;
  /** Whether the handler asks for `@Req()`, `@Res()` or `@Next()`. */
  readonly takesHttpObjects: boolean;
  /** Whether it is declared to return an Observable. */
  readonly returnsObservable: boolean;
  /** The app's one instance of the class; `undefined` when it is scoped. Ready from `start()` on. */
  singleton(): object | undefined;
}

export type RawOptions = Readonly<Record<string, unknown>>;

/** One kind of policy: all of an application's circuits, say. */
export interface Feature<Policy> {
  /** Checks the options and creates the policy. */
  define(identity: PolicyIdentity, options: RawOptions): Policy;
  /** Wraps `next`. `use` holds the unchecked options that belong to this place of use. */
  protect(policy: Policy, use: RawOptions, method: ProtectedMethod, next: Invoke): Invoke;
}

/** What one application gives to each of its features. */
export interface Environment {
  readonly clock: Clock;
  readonly events: ResilienceEvents;
  readonly lifecycle: Lifecycle;
}

export interface Lifecycle {
  /** `unready` fails readiness and still serves; `draining` admits no new request. */
  phase: 'serving' | 'unready' | 'draining' | 'closed';
}
