import { from, isObservable, mergeMap, Observable, of, type Subscriber } from 'rxjs';
import type { ValueSink } from '../../core/call.js';
import { Cancellation } from '../../core/cancellation.js';

class SubscriberSink implements ValueSink {
  emitted = false;
  completed = false;

  constructor(private readonly subscriber: Subscriber<unknown>) {}

  next(value: unknown): void {
    this.emitted = true;
    this.subscriber.next(value);
  }

  complete(): void {
    this.completed = true;
  }
}

function flatten(value: unknown): Observable<unknown> {
  return isObservable(value) ? value : of(value);
}

/** Makes each subscription one call, which unsubscribing cancels. */
export function lazyStream(
  start: (cancellation: Cancellation, sink: ValueSink) => Promise<unknown>,
): Observable<unknown> {
  return new Observable((subscriber) => {
    const cancellation = new Cancellation();
    const sink = new SubscriberSink(subscriber);
    let isRunning = true;
    subscriber.add(() => {
      if (isRunning && !sink.completed) {
        cancellation.cancel(new DOMException('The subscriber went away', 'AbortError'));
      }
    });
    start(cancellation, sink).then(
      (result) => {
        isRunning = false;
        // Any other result is a fallback's, or that of a method that gave no Observable this time.
        if (result === undefined && (sink.completed || sink.emitted)) subscriber.complete();
        else if (!subscriber.closed) subscriber.add(flatten(result).subscribe(subscriber));
      },
      (error: unknown) => {
        isRunning = false;
        if (!subscriber.closed) subscriber.error(error);
      },
    );
  });
}

/** The values of whatever `result` turns out to hold. */
export function streamOf(result: Promise<unknown>): Observable<unknown> {
  // An Observable that nobody subscribes to reports no error.
  result.catch(() => undefined);
  return from(result).pipe(mergeMap(flatten));
}

/** A promise that can also be subscribed to, for a caller that may be expecting either. */
export function promiseOrStream(result: Promise<unknown>): Promise<unknown> {
  const stream = streamOf(result);
  const borrowed = Object.getOwnPropertyNames(Observable.prototype)
    .filter((key) => key !== 'constructor')
    .map((key): [string, PropertyDescriptor] => {
      const method = Reflect.get(stream, key) as () => unknown;
      return [key, { value: method.bind(stream) }];
    });
  return Object.defineProperties(result, Object.fromEntries(borrowed));
}
