import type { Clock, Timer } from '../clock.js';
import { deferred, ignore } from '../promises.js';
import type { Timeout } from './timeout.js';

/** How much of a body is fetched before anyone reads it. */
const READ_AHEAD_BYTES = 65_536;
/** A reader that has stopped for this long may never come back. */
const READER_AWAY_MS = 10_000;
const HIGHEST_STATUS = 599;

export interface UnreadResponse extends Response {
  readonly body: ReadableStream<Uint8Array>;
}

/** Whether it is a response of `fetch`, Node's or undici's, whose body is still to be read. */
export function isUnreadResponse(value: unknown): value is UnreadResponse {
  try {
    const { body, bodyUsed, status } = value as Response;
    const isResponse = Object.prototype.toString.call(value) === '[object Response]';
    return isResponse && body?.locked === false && !bodyUsed && status <= HIGHEST_STATUS;
  } catch {
    return false;
  }
}

/**
 * Gives a copy of the response in which each wait for the body meets the timeout. A slow reader does
 * not, since nothing is waited for while the buffer is full. `arrived` settles when the body has ended
 * or is no longer wanted.
 */
export function timeBody(original: UnreadResponse, timeout: Timeout, clock: Clock) {
  let readerAway: Timer | undefined;
  const arrived = deferred();
  const reader = original.body.getReader();
  const body: ReadableStream<Uint8Array> = new ReadableStream<Uint8Array>(
    {
      async pull(controller) {
        readerAway?.cancel();
        timeout.restart();
        const stopListening = timeout.call.onCancel((reason) => {
          reader.cancel(reason).catch(ignore);
        });
        try {
          const { done, value } = await reader.read();
          timeout.call.throwIfCancelled();
          if (done) controller.close();
          else controller.enqueue(value);
          const isFull = (controller.desiredSize ?? 0) <= 0;
          if (done || (isFull && !body.locked)) arrived.resolve();
          else if (isFull) readerAway = clock.setTimer(arrived.resolve, READER_AWAY_MS);
        } catch (error) {
          arrived.reject(error);
          throw error;
        } finally {
          stopListening();
          timeout.stop();
        }
      },
      cancel(reason) {
        arrived.resolve();
        return reader.cancel(reason);
      },
    },
    new ByteLengthQueuingStrategy({ highWaterMark: READ_AHEAD_BYTES }),
  );
  const { url, redirected, type } = original;
  const response = new (original.constructor as typeof Response)(body, original);
  Object.defineProperties(response, {
    url: { value: url },
    redirected: { value: redirected },
    type: { value: type },
  });
  return { response, arrived: arrived.promise };
}
