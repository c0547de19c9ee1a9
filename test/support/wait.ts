import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';

export { sleep };

/** Repeats an assertion until it passes, so that no test depends on the machine's speed. */
export async function eventually<T>(check: () => T | Promise<T>, timeoutMs = 10_000): Promise<T> {
  const giveUpAt = Date.now() + timeoutMs;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > giveUpAt) throw error;
      await sleep(20);
    }
  }
}

/** A promise that the test settles by hand. */
export function deferred<T = void>() {
  let resolve: (value: T) => void;
  let reject: (error: unknown) => void;
  const promise = new Promise<T>((onValue, onError) => {
    resolve = onValue;
    reject = onError;
  });
  return { promise, resolve, reject };
}

export const hang = () => new Promise(() => undefined);

export const untilAborted = (signal: AbortSignal) =>
  once(signal, 'abort').then(() => Promise.reject(signal.reason));
