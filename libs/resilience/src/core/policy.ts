import type { Background, Origin } from './calls/background.js';
import type { Call, Next } from './calls/call.js';
import type { Environment, LifecycleHooks } from './environment.js';
import type { ResilienceError } from './errors.js';
import type { Classifier } from './failures/classifier.js';
import type { Metric } from './metric.js';
import type { Schema } from './option-schemas.js';
import type { PriorityLevel } from './priority.js';

export type RawOptions = Readonly<Record<string, unknown>>;

export interface PolicyIdentity {
  /** For registries, events, logs and metrics: the given name, or `Class.method`. */
  readonly name: string;
  /** For errors, headers and Redis keys: the given name, or a digest that hides the class's name. */
  readonly publicName: string;
  readonly generated: boolean;
  /** Where it was defined, for error messages. */
  readonly place: string;
}

/** Only `again` needs a pause. `elsewhere` is an attempt at another URL. */
export type Repeat = 'again' | 'at once' | 'elsewhere';

export interface RetryAdviser {
  /** Whether the dependency is one of the app's own services, whose word on retries counts. */
  readonly believesAnswers: boolean;
  /** Gives nothing for a call that must not be repeated. */
  adviseRetry(call: Call, failure: unknown): Repeat | undefined;
}

/** One named set of options and its state: a rule, a circuit, a retry budget or a queue. */
export interface Policy<
  Settings = unknown,
  Stats = { readonly name: string },
> extends LifecycleHooks {
  readonly identity: PolicyIdentity;
  readonly settings: Settings;
  /** How it tells a failure. The other policies of a method follow that, unless they have their own. */
  readonly classifier?: Classifier;
  /** How long it would pause a call anyway, and so how long the others may ask that call to wait. */
  readonly patienceMs?: number;
  /** Set if it knows which of a method's calls are safe to repeat. */
  readonly retryAdviser?: RetryAdviser;
  /** Whether a method with this use only stores its call as a job, to be run later. */
  answersAccepted?(use: RawOptions): boolean;
  /** Takes settings that differ only in the kind's `liveOptions`. Counts and waiters stay. */
  update?(settings: Settings): void;
  /** Answers from memory. */
  stats(): Stats;
}

/** All that the rest of the library knows of one kind of policy. */
export interface PolicyKind<P extends Policy = Policy> {
  /** Such as `CircuitBreaker`. */
  readonly decorator: string;
  /** The module option that holds named policies, such as `circuits`. */
  readonly key: string;
  /** Its entry in `Policies.wrap`, such as `circuit`. */
  readonly wrapOption?: string;
  /** The module option whose policies every route inherits. */
  readonly globalOption?: string;
  /** Whether a method's uses and its classes' add up. Otherwise the nearest wins. */
  readonly accumulates?: boolean;
  readonly schema: Schema<P['settings']>;
  /** Options that belong to a place of use, and so do not define a policy. */
  readonly useOptions?: readonly string[];
  /** Options that can change while it runs. */
  readonly liveOptions?: readonly string[];
  readonly metrics: readonly Metric<readonly ReturnType<P['stats']>[]>[];
  /** Whether instances find each other's state by the policy's name. */
  isShared?(settings: P['settings'], environment: Environment): boolean;
  create(identity: PolicyIdentity, settings: P['settings'], environment: Environment): P;
  /** Its steps around one method. Throws if a policy cannot work there. */
  stages(uses: readonly PolicyUse<P>[], method: ProtectedMethod, environment: Environment): Stage[];
}

/** A policy at one place. */
export interface PolicyUse<P extends Policy = Policy> {
  readonly kind: PolicyKind;
  readonly policy: P;
  /** The unchecked options that belong to this place. */
  readonly options: RawOptions;
  readonly place: string;
  /** Whether it comes from a class or the module, and not from the method's own decorator. */
  readonly isInherited: boolean;
}

/** Where the built-in stages stand. Lower is further out, and fallbacks apply at `circuitOpen`. */
export const ORDER = {
  deadline: 0,
  rateLimit: 100,
  circuitOpen: 200,
  queue: 300,
  retry: 400,
  hedge: 430,
  balancer: 460,
  pacing: 500,
  breaker: 600,
} as const;

export interface Stage {
  readonly order: number;
  /** Set if calls inside this one need not know of it, so no async context is needed. */
  readonly contextFree?: boolean;
  /** Does its work around `await next(call)`. It rejects, and never throws. */
  run(call: Call, next: Next): Promise<unknown>;
  /** Is given `next` at boot, for a stage that makes calls of its own, as a queue's worker does. */
  attach?(next: Next): void;
}

/** A method that is called by something that cannot be told of a refusal. */
export interface Unattended {
  readonly origin: Origin;
  begin(call: Pick<Call, 'self' | 'args' | 'hasRun'>): Background;
  /** Deals with a call that could not wait: returns it to its source, or reports it as lost. */
  handBack(refusal: ResilienceError, call: Call): unknown;
}

/** What a policy may know of the method it protects. */
export interface ProtectedMethod {
  /** Such as `Billing.charge`. */
  readonly name: string;
  readonly owner: abstract new (...args: never[]) => object;
  readonly key: string;
  /** Set if a transport calls it, with guards around it. */
  readonly handler: object | undefined;
  /** Whether an HTTP route leads straight to it. */
  readonly isRoute: boolean;
  /** Set on a route or a resolver, whose kind says whether it changes anything. */
  readonly access: 'read' | 'write' | undefined;
  readonly unattended: Unattended | undefined;
  /** From its own `@Priority`, or its class's. */
  readonly priority: PriorityLevel | undefined;
  /** From its own `@Deadline`, or its class's. It is `Infinity` for `false`. */
  readonly deadlineMs: number | undefined;
  /** The position of the `@CallSignal()` parameter. */
  readonly signalIndex: number | undefined;
  /** How many parameters it declares, optional ones included. */
  readonly parameterCount: number;
  /** Whether the handler asks for `@Req()`, `@Res()` or `@Next()`. */
  readonly takesHttpObjects: boolean;
  /** All of its policies, of every kind. */
  readonly uses: readonly PolicyUse[];
  /** The app's one instance of the class; `undefined` when it is scoped. Ready from `start()` on. */
  singleton(): object | undefined;
}

export function usesOf<P extends Policy>(
  kind: PolicyKind<P>,
  uses: readonly PolicyUse[],
): PolicyUse<P>[] {
  return uses.filter((use): use is PolicyUse<P> => use.kind === (kind as unknown));
}
