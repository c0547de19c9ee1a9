import { randomUUID } from 'node:crypto';
import { Call, type ValueSink } from '../../core/call.js';
import { Cancellation } from '../../core/cancellation.js';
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

class LastValue implements ValueSink {
  /** Stays false: nobody has seen the values, so a retry or fallback may still replace them. */
  emitted = false;
  value: unknown;

  next(value: unknown): void {
    this.value = value;
  }
}

/** One run of a job. No caller can cancel it, and an Observable's last value is its result. */
export class JobCall extends Call {
  declare readonly sink: LastValue;
  declare readonly cancellation: Cancellation;

  constructor(self: object, args: unknown[]) {
    super(self, args, new Cancellation(), new LastValue());
  }

  /** The job's result, given what its run resolved with. */
  resultFrom(value: unknown): unknown {
    return value === undefined ? this.sink.value : value;
  }
}
