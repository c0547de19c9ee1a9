import { randomUUID } from 'node:crypto';
import { Call } from '../../core/calls/call.js';
import { isRefusal } from '../../core/errors.js';
import { show } from '../../core/option-schemas.js';
import type { JobError } from './job.js';

/** 122 random bits: knowing an id is what entitles a client to the job's result. */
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

/** How long an accepted job that met this error is put back for; `undefined` if it has failed. */
export function putBackMs(error: unknown): number | undefined {
  return isRefusal(error) ? error.retryAfterSeconds * 1000 : undefined;
}

/** One run of a job. No caller can cancel it, and a stream's last value is its result. */
export class JobCall extends Call {
  constructor(self: object, args: unknown[]) {
    super(self, args);
    this.origin = 'job';
  }
}
