import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import type { Next } from './calls/call.js';
import { Cancellation } from './cancellation.js';
import { AppClock, type Clock } from './clock.js';
import { ResilienceEvents } from './events.js';
import { Pauses } from './pauses.js';
import type { Tracer } from './tracer.js';
import { WorkUnderWay } from './work-under-way.js';

/** The moments of an application's life, for a policy or a service. They come in this order. */
export interface LifecycleHooks {
  /** Connects. */
  start?(): unknown;
  /** Every bootstrap hook of the app has run. It comes again after a module is loaded lazily. */
  startWork?(): unknown;
  /** Whether there is work that a closing app waits for. */
  readonly busy?: boolean;
  /** Takes no more stored work, and ends the waits that cannot finish. Calls still come. Repeatable. */
  drain?(): unknown;
  /** Ends every wait, promptly, so that no caller is left hanging. */
  stopWork?(): unknown;
  close?(): unknown;
}

export interface Lifecycle {
  /** `unready` fails readiness and still serves; `draining` admits no new request. */
  phase: 'serving' | 'unready' | 'draining' | 'closed';
}

/** Carries the app's own request context, such as that of nestjs-cls, into a durable job. */
export interface JobContext<Value = unknown> {
  /** Runs in the caller. What it returns is stored with the job, so it must be plain data. */
  capture(): Value;
  /** Runs in the worker. It must call `run` inside the context, and return its result. */
  restore(value: Value, run: () => Promise<unknown>): Promise<unknown>;
}

/** The module's options that reach policies, and what a test has asked for. */
export interface EnvironmentSettings {
  readonly maxKeys: number;
  readonly jobContext?: JobContext | undefined;
  /** The app has the testing module, so a policy that needs Redis runs in memory if there is none. */
  readonly isTest?: boolean;
  /** No policy acts on a call or a request, and Redis is not contacted. */
  readonly policiesOff?: boolean;
  /** Wraps a method itself, inside all of its policies. */
  readonly aroundMethod?: (method: FaultTarget, next: Next) => Next;
}

export interface FaultTarget {
  readonly name: string;
  readonly uses: readonly { readonly policy: { readonly identity: { readonly name: string } } }[];
}

export const DEFAULT_MAX_KEYS = 1_000_000;
const DRAIN_CHECK_MS = 10;

type Service<Instance> = new (environment: Environment) => Instance;

/** What one application gives to its policies. It takes them through its life. */
export class Environment {
  readonly events = new ResilienceEvents();
  readonly lifecycle: Lifecycle = { phase: 'serving' };
  /** Fires when the app begins to drain, and ends the waits and streams that may never end. */
  readonly draining = new Cancellation();
  readonly work = new WorkUnderWay();
  readonly pauses: Pauses;
  tracer: Tracer | undefined;
  /** Whether the application has booted. */
  isWorking = false;
  private readonly services = new Map<object, LifecycleHooks>();
  private readonly policies: LifecycleHooks[] = [this.work];
  private readonly started = new WeakSet<LifecycleHooks>();

  constructor(
    readonly clock: Clock = new AppClock(),
    readonly settings: EnvironmentSettings = { maxKeys: DEFAULT_MAX_KEYS },
  ) {
    this.pauses = new Pauses(clock);
  }

  /** The application's one instance of something that policies share. It may have hooks. */
  service<Instance extends object>(service: Service<Instance>): Instance {
    const known = this.services.get(service) as Instance | undefined;
    return known ?? this.provide(service, new service(this));
  }

  provide<Instance extends object>(service: Service<Instance>, instance: Instance): Instance {
    this.services.set(service, instance);
    return instance;
  }

  add(policy: LifecycleHooks): void {
    this.policies.push(policy);
  }

  /** Starts what has not been started: services, each after those it uses, and then policies. */
  async start(): Promise<void> {
    const start = (part: LifecycleHooks): unknown => {
      if (this.started.has(part)) return undefined;
      this.started.add(part);
      return part.start?.();
    };
    for (const service of this.services.values()) await start(service);
    await Promise.all(this.policies.map(start));
  }

  async startWork(): Promise<void> {
    this.isWorking = true;
    await this.start();
    if (this.draining.isCancelled) return;
    await Promise.all(this.parts.map((part) => part.startWork?.()));
  }

  /** Starts the policies that were created after the boot. */
  startLatecomers(): void {
    if (!this.isWorking || this.lifecycle.phase === 'closed') return;
    this.startWork().catch((error: unknown) => {
      this.events.failed('start', error);
    });
  }

  /** Gives true once everything is idle at the same time, since one queue may add work to another. */
  async drain(hasTime: () => boolean): Promise<boolean> {
    this.draining.cancel();
    await Promise.all(this.parts.map((part) => part.drain?.()));
    await nextTurn();
    while (this.parts.some(({ busy }) => busy)) {
      if (!hasTime()) return false;
      await sleep(DRAIN_CHECK_MS);
    }
    return true;
  }

  stopWork(): Promise<void> {
    this.pauses.close();
    return this.unwind('stopWork');
  }

  async close(): Promise<void> {
    await this.unwind('close');
    this.events.end();
  }

  private get parts(): LifecycleHooks[] {
    return [...this.services.values(), ...this.policies];
  }

  /** One that fails must not keep the others open. */
  private async unwind(hook: 'stopWork' | 'close'): Promise<void> {
    const run = async (part: LifecycleHooks): Promise<void> => {
      try {
        await part[hook]?.();
      } catch (error) {
        this.events.failed('shutdown', error);
      }
    };
    await Promise.all(this.policies.map(run));
    for (const service of [...this.services.values()].reverse()) await run(service);
  }
}
