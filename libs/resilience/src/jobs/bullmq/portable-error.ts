import * as nest from '@nestjs/common';
import { attachVerdict, verdictOn, type ErrorVerdict } from '../../core/failures/error-verdict.js';
import * as ours from '../../core/errors.js';

/** An error as plain data, from which another process can make one that is handled the same way. */
export interface PortableError {
  /** The nearest class that every process has. */
  readonly class: string;
  /** The error's own strings, numbers and booleans, such as `code`. */
  readonly fields: Record<string, unknown>;
  /** The body of an `HttpException`. */
  readonly response?: string | Record<string, unknown>;
  readonly verdict?: ErrorVerdict;
}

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

export function toPortableError(thrown: unknown): PortableError {
  const error = typeof thrown === 'object' && thrown !== null ? thrown : {};
  const fields = Object.entries(error).filter(
    ([key, value]) => key !== 'stack' && ['string', 'number', 'boolean'].includes(typeof value),
  );
  const response = error instanceof nest.HttpException ? error.getResponse() : undefined;
  return {
    class: nearestClassOf(error),
    fields: Object.fromEntries(fields),
    response: response as PortableError['response'],
    verdict: verdictOn(error),
  };
}

export function fromPortableError({
  class: name,
  fields,
  response,
  verdict,
}: PortableError): Error {
  const error =
    response === undefined ? new Error() : new nest.HttpException(response, Number(fields.status));
  Object.setPrototypeOf(error, (CLASSES.get(name) ?? Error).prototype as object);
  attachVerdict(error, verdict);
  return Object.assign(error, fields);
}
