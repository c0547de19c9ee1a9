import { setImmediate } from 'node:timers';
import { defer, from, isObservable, mergeMap, of, type Observable } from 'rxjs';
import { isRefusal } from '../errors.js';

// A method that declares no return type shows whether it gives a promise or a stream only when it
// runs, and a policy may put that off. Until then its result has to serve as either.

/** The first subscription reads the call that has begun, and each later one makes its own. */
function streamOf(begun: () => Promise<unknown> | undefined, again: Observable<unknown>) {
  let isFirst = true;
  return defer(() => {
    const answer = isFirst ? begun() : undefined;
    isFirst = false;
    if (!answer) return again;
    // A fresh promise, or `from` would take it for this very stream.
    return from(answer.then()).pipe(mergeMap((value) => (isObservable(value) ? value : of(value))));
  });
}

/** A promise that can also be subscribed to, or iterated. */
export function promiseOrStream(answer: Promise<unknown>, again: Observable<unknown>): unknown {
  const stream = streamOf(() => answer, again);
  return Object.assign(answer, {
    subscribe: stream.subscribe.bind(stream),
    pipe: stream.pipe.bind(stream),
    '@@observable': () => stream,
    async *[Symbol.asyncIterator]() {
      yield* (await answer) as AsyncIterable<unknown>;
    },
  });
}

/**
 * An Observable that can also be awaited. If nobody does either in this turn the call starts all
 * the same, since it may be one that gives a promise and has work to do.
 */
export function streamOrPromise(
  start: () => Promise<unknown>,
  again: Observable<unknown>,
  onUnseenFailure: (error: unknown) => void,
): unknown {
  let answer: Promise<unknown> | undefined;
  let isTaken = false;
  const take = (): Promise<unknown> | undefined => {
    isTaken = true;
    return answer;
  };
  const promise = (): Promise<unknown> => (answer = take() ?? start());
  setImmediate(() => {
    if (isTaken) return;
    (answer = start()).catch((error: unknown) => {
      // Whoever comes later gets a decision of their own.
      if (!isTaken && isRefusal(error)) answer = undefined;
      else if (!isTaken) onUnseenFailure(error);
    });
  });
  return Object.assign(streamOf(take, again), {
    then: (...handlers: Parameters<Promise<unknown>['then']>) => promise().then(...handlers),
    catch: (handler?: (error: unknown) => unknown) => promise().catch(handler),
    finally: (handler?: () => void) => promise().finally(handler),
  });
}
