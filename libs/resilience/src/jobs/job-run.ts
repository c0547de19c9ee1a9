import { Call, type Next } from '../core/calls/call.js';
import type { Environment } from '../core/environment.js';
import { isRefusal } from '../core/errors.js';
import type { JobEvent } from '../core/events.js';
import type { TraceHeaders } from '../core/tracer.js';
import { hideExcluded } from './class-transformer.js';

const MOST_PUT_BACKS = 10;
const LONGEST_PAUSE_MS = 3_600_000;

/** One run of a job. No caller can cancel it, and a stream's last value is its result. */
export class JobCall extends Call {
  constructor(self: object, args: unknown[]) {
    super(self, args);
    this.origin = 'job';
  }
}

/** Runs a job in a span of its own, and gives a result that is fit to be stored. */
export function runJob(
  { tracer }: Pick<Environment, 'tracer'>,
  job: { queue: string; id: string; caller: TraceHeaders | undefined },
  run: Next,
  call: Call,
): Promise<unknown> {
  const start = async (): Promise<unknown> => {
    call.trace = tracer?.current();
    return hideExcluded(await run(call));
  };
  return tracer ? tracer.runJob(job, start) : start();
}

export interface PutBack {
  readonly delayMs: number;
  /** The job's new count of put-backs, to be kept for its next run. */
  readonly putBacks: number;
}

/**
 * What becomes of an accepted job whose run met this error; `undefined` if it has failed. A method
 * that had begun repeats its effects with each run, so those runs get rarer, and end.
 */
export function putBackOf(error: unknown, call: Call, putBacks: number): PutBack | undefined {
  if (!isRefusal(error)) return undefined;
  const retryAfterMs = error.retryAfterSeconds * 1000;
  if (!call.hasRun) return { delayMs: retryAfterMs, putBacks };
  if (putBacks >= MOST_PUT_BACKS) return undefined;
  const doubledMs = Math.min(retryAfterMs * 2 ** putBacks, LONGEST_PAUSE_MS);
  return { delayMs: Math.max(retryAfterMs, doubledMs), putBacks: putBacks + 1 };
}

/** Tells of a job that will not complete. The event is also logged. */
export function reportJob(
  { events }: Pick<Environment, 'events'>,
  job: Omit<JobEvent, 'type'>,
): void {
  events.emit({ type: 'job', ...job });
}
