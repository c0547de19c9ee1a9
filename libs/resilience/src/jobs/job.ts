import { randomUUID } from 'node:crypto';
import { show } from '../core/option-schemas.js';

/** Where an accepted job stands. In all but the first two states it has ended. */
export type JobState =
  'waiting' | 'running' | 'completed' | 'failed' | 'dropped' | 'expired' | 'cancelled';

export function mayRunAgain(state: JobState): boolean {
  return state === 'failed' || state === 'dropped' || state === 'expired';
}

/** Why a job did not complete. It is plain data, without a stack trace. */
export interface JobError {
  name: string;
  message: string;
  /** The error's own code, such as `'timeout'` or `'dropped'` for one of ours. */
  code?: string;
  /** The status of an `HttpException`. */
  status?: number;
}

/** What can be looked up about an accepted job. */
export interface JobView {
  state: JobState;
  /** How many of its `attempts` it has begun. */
  attempts: number;
  /** The last value that its method gave to `currentJob().progress`. */
  progress?: unknown;
  /** While it waits for its time, when that is, in milliseconds since 1970. */
  nextRunAt?: number;
  /** What the method returned, once `completed`, less the fields that class-transformer hides. */
  result?: unknown;
  /** Set when `failed`, `dropped` or `expired`. */
  error?: JobError;
}

/** The answer to a call that was accepted as a job. */
export interface AcceptedJob {
  jobId: string;
}

/** A job that threw, timed out, expired or was dropped, and can be run again. */
export interface FailedJob {
  jobId: string;
  error: JobError;
  /** In milliseconds since 1970. */
  failedAt: number;
}

/** 122 random bits: with no `owner`, knowing an id is what entitles a client to the result. */
export function newJobId(): string {
  return randomUUID();
}

export function toJobError(error: unknown): JobError {
  const { name, message, code, status } = Object(error) as Record<string, unknown>;
  const text = message ?? error;
  return {
    name: typeof name === 'string' ? name : 'Error',
    message: typeof text === 'string' ? text : show(text),
    ...(typeof code === 'string' && { code }),
    ...(typeof status === 'number' && { status }),
  };
}
