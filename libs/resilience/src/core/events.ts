import { filter, Observable } from 'rxjs';
import type { RefusalCode } from './errors.js';
import { GuardedObservable } from './guarded-observable.js';

export type CircuitState = 'closed' | 'open' | 'half-open';

/** A call was refused, dropped or timed out. It never holds a client's key. */
export interface RefusalEvent {
  type: 'refusal';
  policy: string;
  code: RefusalCode;
  /** A shadow rule would have refused the call, which went ahead. */
  shadow: boolean;
}

export interface CircuitEvent {
  type: 'circuit';
  policy: string;
  /** For a keyed circuit, a digest of the key. */
  key?: string;
  from: CircuitState;
  to: CircuitState;
  /** Why it changed, such as `'failure-rate'`, `'probe-failed'`, `'manual'` or `'fleet'`. */
  reason: string;
  failures: number;
  /** When it opened: the time until the first probe. */
  resetMs?: number;
  /** When a probe caused the change: how long that probe took. */
  probeLatencyMs?: number;
}

export interface StoreEvent {
  type: 'store';
  /** The module option that names this Redis. */
  store: 'redis' | 'queueRedis';
  state: 'down' | 'up';
  /** The cause of an outage. */
  reason?: string;
}

/** A retry is about to pause before its next attempt. */
export interface RetryEvent {
  type: 'retry';
  policy: string;
  /** The attempt that failed, from 1. */
  attempt: number;
  delayMs: number;
  error: unknown;
}

/** An accepted or durable job did not complete. */
export interface JobEvent {
  type: 'job';
  /** The queue's name. */
  policy: string;
  jobId: string;
  state: 'failed' | 'dropped' | 'expired';
  error: unknown;
}

/** They are stored in Redis, so none may be renamed. */
export const CONTROL_ACTIONS = [
  'override',
  'revert',
  'ban',
  'unban',
  'force-open',
  'reset',
  'pause',
  'resume',
  'retry-job',
] as const;

/** A change made through `ResilienceControl`, here or on another instance, or its lapse. */
export interface ControlEvent {
  type: 'control';
  action: (typeof CONTROL_ACTIONS)[number] | 'lapse';
  /** What it acts on: policies' names, an override's id, an address, or a digest of a user's id. */
  target: string;
  /** Who made it, if that was said. */
  by?: string;
  reason?: string;
  /** When it lapses, in milliseconds since 1970. */
  until?: number;
  /** How long it is to last. For a change that ends another, or a lapse, how long that one lasted. */
  durationMs?: number;
  /** For an override, its revert and its lapse: the options, by kind of policy and by name. */
  changes?: Record<string, Record<string, Record<string, unknown>>>;
}

/** Something failed where no caller could be told. */
export interface FailureEvent {
  type: 'failure';
  /** A policy's name, a method's, or a fixed word. */
  source: string;
  error: unknown;
}

/** Metered usage that never reached Redis, and that this instance has given up. */
export interface UnrecordedEvent {
  type: 'unrecorded';
  policy: string;
  reason: string;
  usage: {
    /** An address, a user's id, or a digest of any other key. */
    client: string;
    /** Negative for a refund. */
    permits: number;
    /** False if a reply was lost, so that Redis may have the right count after all. */
    isCertain: boolean;
  }[];
}

export type ResilienceEvent =
  | UnrecordedEvent
  | RefusalEvent
  | CircuitEvent
  | StoreEvent
  | RetryEvent
  | JobEvent
  | ControlEvent
  | FailureEvent;

interface Listener {
  next?(event: ResilienceEvent): void;
  complete?(): void;
}

const LISTENER_ERROR_EVERY_MS = 1000;

/**
 * This application's refusals, failures and changes of state. What a listener throws is logged.
 *
 * @example
 * events.ofType('circuit').subscribe(({ policy, to }) => pager.notify(`${policy} is ${to}`));
 */
export class ResilienceEvents extends GuardedObservable<ResilienceEvent> {
  /** Replaced, never changed, so a listener may leave while it is told. Unset after the end. */
  private listeners: readonly Listener[] | undefined = [];
  private quietUntil = 0;

  constructor() {
    super(new Observable((subscriber) => this.listen(subscriber)), (error) => {
      this.listenerFailed(error);
    });
  }

  ofType<Type extends ResilienceEvent['type']>(
    type: Type,
  ): Observable<Extract<ResilienceEvent, { type: Type }>> {
    return this.pipe(
      filter((event): event is Extract<ResilienceEvent, { type: Type }> => event.type === type),
    );
  }

  /**
   * As `subscribe`, without RxJS's layers, which cost a tenth of a refusal. Gives the way to leave.
   * @internal
   */
  listen(listener: Listener): () => void {
    if (this.listeners) this.listeners = [...this.listeners, listener];
    else listener.complete?.();
    return () => {
      this.listeners = this.listeners?.filter((other) => other !== listener);
    };
  }

  /** @internal */
  emit(event: ResilienceEvent): void {
    for (const listener of this.listeners ?? []) {
      try {
        listener.next?.(event);
      } catch (error) {
        this.listenerFailed(error);
      }
    }
  }

  /** @internal */
  refused(policy: string, code: RefusalCode, shadow = false): void {
    this.emit({ type: 'refusal', policy, code, shadow });
  }

  /** @internal */
  failed(source: string, error: unknown): void {
    this.emit({ type: 'failure', source, error });
  }

  /** @internal */
  end(): void {
    const { listeners = [] } = this;
    this.listeners = undefined;
    for (const listener of listeners) listener.complete?.();
  }

  /** A listener that fails on every event would fail on this one too, for ever. */
  private listenerFailed(error: unknown): void {
    if (performance.now() < this.quietUntil) return;
    this.quietUntil = performance.now() + LISTENER_ERROR_EVERY_MS;
    this.failed('event listener', error);
  }
}
