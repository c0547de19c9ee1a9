import * as nest from '@nestjs/common';
import { attachVerdict, type ErrorVerdict } from '../../core/failures/error-verdict.js';
import { verdictForCopy } from '../../core/failures/failure-classification.js';
import * as ours from '../../core/errors.js';
import { toJobError } from '../job.js';
import { simpleFieldsOf } from './plain-data.js';

/** An error as plain data, from which another process can make one that is handled the same way. */
export interface PortableError {
  /** The nearest class that every process has. */
  readonly class: string;
  /** The error's own strings, numbers and booleans, such as `code`, and its response's status. */
  readonly fields: Record<string, unknown>;
  /** The body of an `HttpException`. */
  readonly response?: string | Record<string, unknown>;
  readonly verdict?: ErrorVerdict;
  readonly cause?: PortableError;
}

const MOST_CAUSES = 4;

type ErrorClass = abstract new (...args: never[]) => Error;

const CLASSES = new Map(
  Object.entries<unknown>({ ...nest, ...ours, TypeError, RangeError, SyntaxError }).filter(
    (entry): entry is [string, ErrorClass] =>
      typeof entry[1] === 'function' && entry[1].prototype instanceof Error,
  ),
);

function nearestClassOf(error: object | null): string {
  if (!error) return 'Error';
  const prototype = Object.getPrototypeOf(error) as object | null;
  const known = [...CLASSES].find(([, errorClass]) => errorClass.prototype === prototype);
  return known?.[0] ?? nearestClassOf(prototype);
}

export function toPortableError(thrown: unknown, causesLeft = MOST_CAUSES): PortableError {
  const error = typeof thrown === 'object' && thrown !== null ? thrown : {};
  const { cause, response } = error as { cause?: unknown; response?: unknown };
  const fields = simpleFieldsOf(error);
  if (causesLeft < MOST_CAUSES) Object.assign(fields, toJobError(thrown));
  const body = error instanceof nest.HttpException ? error.getResponse() : undefined;
  if (body === undefined && typeof response === 'object' && response !== null) {
    // An HTTP client's response also holds headers and a body, which may be secret.
    const { status, statusCode, statusText } = response as Record<string, unknown>;
    fields.response = simpleFieldsOf({ status, statusCode, statusText });
  }
  return {
    class: nearestClassOf(error),
    fields,
    response: body as PortableError['response'],
    verdict: verdictForCopy(thrown),
    cause:
      cause === undefined || causesLeft === 0 ? undefined : toPortableError(cause, causesLeft - 1),
  };
}

export function fromPortableError(portable: PortableError): Error {
  const { fields, response, cause } = portable;
  const error =
    response === undefined ? new Error() : new nest.HttpException(response, Number(fields.status));
  Object.setPrototypeOf(error, (CLASSES.get(portable.class) ?? Error).prototype as object);
  attachVerdict(error, portable.verdict);
  return Object.assign(error, fields, cause && { cause: fromPortableError(cause) });
}
