import { EventEmitter } from 'node:events';
import Opossum from 'opossum';

type Handler = (valueOrError: unknown) => void;

/**
 * A call as opossum sees it: something to attach `then` and `catch` to, at once and only once. A
 * real promise here would add three more to every call.
 */
export abstract class Work {
  private onValue: Handler | undefined;
  private onError: Handler | undefined;

  /** Must not settle before it returns. */
  abstract run(): void;

  then(onValue: Handler, onError?: Handler): this {
    this.onValue = onValue;
    this.onError = onError;
    return this;
  }

  catch(onError: Handler): void {
    this.onError = onError;
  }

  protected resolve(value: unknown): void {
    this.onValue?.(value);
  }

  /** A value or error that follows, from work that timed out, goes nowhere. */
  protected reject(error: unknown): void {
    const { onError } = this;
    this.onValue = this.onError = undefined;
    onError?.(error);
  }
}

/** The opossum breaker that a circuit's calls go through. */
export interface Carrier {
  fire(work: Work): Promise<unknown>;
  open(): void;
  close(): void;
}

/** Queues limit concurrency here, and opossum's own limiter makes a promise for every call. */
const UNLIMITED = { semaphore: { test: () => true, release: () => undefined } };

function runWork(work: Work): Promise<unknown> {
  work.run();
  return work as unknown as Promise<unknown>;
}

/**
 * Makes breakers that open and close only when told to, and own no timer. Left alone, opossum
 * counts refused calls in its error rate, lets any late success close it, and keeps every latency.
 */
export function carrierFactory(name: string): () => Carrier {
  const status = Opossum.newStatus({
    rollingCountBuckets: 1,
    rollingPercentilesEnabled: false,
    enableSnapshots: false,
    rotateBucketController: new EventEmitter(),
  });
  const options = {
    name,
    status,
    timeout: false,
    volumeThreshold: Number.MAX_SAFE_INTEGER,
  } as const;
  // Its own listeners are what keep its statistics, start its reset timer and close it.
  return () => Object.assign(new Opossum(runWork, options).removeAllListeners(), UNLIMITED);
}
