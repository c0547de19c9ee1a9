import { EventEmitter } from 'node:events';
import Opossum from 'opossum';

export interface Work {
  run(): Promise<unknown>;
}

/** The opossum breaker that a circuit's calls go through. */
export interface Carrier {
  fire(work: Work): Promise<unknown>;
  open(): void;
  close(): void;
}

function runWork(work: Work): Promise<unknown> {
  return work.run();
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
  return () => new Opossum(runWork, options).removeAllListeners();
}
