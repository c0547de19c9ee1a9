import { OverloadedError } from '../../core/errors.js';
import { fromPortableError, toPortableError, type PortableError } from './portable-error.js';
import { toJobError } from '../job.js';
import type { JobError, JobView } from '../job.js';
import { FORMAT_VERSION, toText, unpack, type Envelope } from './envelope.js';

/** A finished job's state, with BullMQ's `returnvalue` or `failedReason`. */
export type JobResult = [state: 'completed' | 'failed', text: string];

interface Failure extends Envelope {
  readonly error: JobError;
  readonly thrown?: PortableError;
}

const LONGEST_MESSAGE = 4096;

/** A `failedReason` that keeps what was thrown, so that both are stored in one step. */
export function toFailedReason(thrown: unknown): string {
  const error = toJobError(thrown);
  const failure: Failure = { v: FORMAT_VERSION, error, thrown: toPortableError(thrown) };
  try {
    return toText(failure);
  } catch {
    // A body that is too large, or is not JSON, must not hide the failure itself.
    const message = error.message.slice(0, LONGEST_MESSAGE);
    const response = failure.thrown?.response && message;
    const brief = {
      ...failure.thrown,
      fields: { status: error.status, error: failure.thrown?.fields.error && message },
      response,
      cause: undefined,
    };
    return JSON.stringify({ ...failure, error: { ...error, message }, thrown: brief });
  }
}

/** BullMQ and its tools give reasons of their own, in plain words. */
export function errorFrom(reason: string, policy: string, retryAfterMs: number): Error {
  if (reason === 'dropped') return new OverloadedError('dropped', policy, retryAfterMs);
  if (reason === 'expired') return new OverloadedError('queue_timeout', policy, retryAfterMs);
  if (!reason.startsWith('{"v":')) return new Error(reason);
  const { error, thrown } = JSON.parse(reason) as Required<Failure>;
  return Object.assign(fromPortableError(thrown), error);
}

export function resultFrom(returnValue: string): unknown {
  return unpack(JSON.parse(returnValue) as Envelope);
}

export function viewOf([state, text]: JobResult, policy: string): JobView {
  if (state === 'completed') return { state, result: resultFrom(text) };
  const error = toJobError(errorFrom(text, policy, 0));
  return { state: text === 'dropped' || text === 'expired' ? text : state, error };
}
