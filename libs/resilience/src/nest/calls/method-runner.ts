import { types } from 'node:util';
import type { Type } from '@nestjs/common';
import { isObservable, Observable, takeUntil } from 'rxjs';
import { RESTART_AS_STREAM, type Call, type ValueSink } from '../../core/call.js';
import { Cancellation } from '../../core/cancellation.js';
import type { Method, MethodSite } from '../decorators/method-site.js';

/** `unknown` until a method that declares no return type has returned once. */
export type ReturnKind = 'promise' | 'observable' | 'unknown';

export function declaredReturnKind({ holder, key, original }: MethodSite): ReturnKind {
  const type = Reflect.getOwnMetadata('design:returntype', holder, key) as Type | undefined;
  if (types.isAsyncFunction(original) || type === Promise) return 'promise';
  return type === Observable || type?.prototype instanceof Observable ? 'observable' : 'unknown';
}

interface Unsubscribed {
  readonly source: Observable<unknown>;
  /** The token whose signal the method was given. */
  readonly cancellation: Cancellation | undefined;
}

/** The innermost stage, which calls the method itself. */
export class MethodRunner {
  /** Observables from calls that restart as streams, so that the method's body runs once. */
  private readonly unsubscribed = new WeakMap<unknown[], Unsubscribed>();
  /** Whether a call can turn out to return an Observable. */
  readonly mayRestart: boolean;

  constructor(
    private readonly method: Method,
    private readonly signalIndex: number | undefined,
    public returns: ReturnKind,
  ) {
    this.mayRestart = returns === 'unknown';
  }

  readonly invoke = (call: Call): Promise<unknown> => {
    const { cancellation, sink } = call;
    if (cancellation?.cancelled) return Promise.reject(cancellation.reason);
    try {
      const result = (sink && this.takeUnsubscribed(call)) ?? this.apply(call);
      if (result instanceof Promise || !isObservable(result)) {
        if (this.returns === 'unknown') this.returns = 'promise';
        return Promise.resolve(result);
      }
      if (sink) return pour(result, sink, cancellation);
      if (!this.mayRestart) return Promise.resolve(result);
      this.returns = 'observable';
      this.unsubscribed.set(call.args, { source: result, cancellation });
      return Promise.reject(RESTART_AS_STREAM);
    } catch (error) {
      return Promise.reject(error);
    }
  };

  private apply({ self, args, cancellation }: Call): unknown {
    if (this.signalIndex === undefined) return this.method.apply(self, args);
    const withSignal = [...args];
    withSignal[this.signalIndex] = (cancellation ?? new Cancellation()).signal;
    return this.method.apply(self, withSignal);
  }

  private takeUnsubscribed(call: Call): Observable<unknown> | undefined {
    const waiting = this.unsubscribed.get(call.args);
    if (!waiting) return undefined;
    this.unsubscribed.delete(call.args);
    call.cancellation?.onCancel((reason) => waiting.cancellation?.cancel(reason));
    return waiting.source;
  }
}

function pour(
  source: Observable<unknown>,
  sink: ValueSink,
  cancellation: Cancellation | undefined,
): Promise<undefined> {
  const cancelled = new Observable<void>((subscriber) => {
    cancellation?.onCancel(() => {
      subscriber.next();
    });
  });
  return new Promise((resolve, reject) => {
    source.pipe(takeUntil(cancelled)).subscribe({
      next: (value) => {
        sink.next(value);
      },
      error: reject,
      complete: () => {
        // `firstValueFrom` unsubscribes as soon as it has its value, and that is a success.
        if (cancellation?.cancelled && !sink.emitted) reject(cancellation.reason);
        else resolve(undefined);
        if (!cancellation?.cancelled) sink.complete?.();
      },
    });
  });
}
