import { defer, from, isObservable, mergeMap, of, type Observable } from 'rxjs';
import { ignore } from '../promises.js';
import type { Reading } from './reading.js';

/**
 * Starts the call of a method that declares no return type. That shows whether it gives a promise or
 * a stream only when it runs. If a policy puts that off, the result has to serve as either.
 */
export function promiseOrStream(reading: Reading, again: Observable<unknown>): unknown {
  const begun = reading.promise();
  if (reading.gavePromise) return begun;
  if (reading.handedOver) return reading.handedOver;
  const answer: Promise<unknown> = begun.catch((error: unknown) => {
    // An Observable that nobody subscribes to reports no error.
    if (!reading.gavePromise) answer.catch(ignore);
    throw error;
  });
  // A fresh promise, or `from` would take it for this very stream.
  const first = defer(() => from(answer.then())).pipe(
    mergeMap((value) => (isObservable(value) ? value : of(value))),
  );
  let subscriptions = 0;
  // The first subscription reads the call that has begun, and each later one makes its own.
  const stream = defer(() => (subscriptions++ === 0 ? first : again));
  return Object.assign(answer, {
    subscribe: stream.subscribe.bind(stream),
    pipe: stream.pipe.bind(stream),
    '@@observable': () => stream,
    async *[Symbol.asyncIterator]() {
      yield* (await answer) as AsyncIterable<unknown>;
    },
  });
}
