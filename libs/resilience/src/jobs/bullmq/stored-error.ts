import { types } from 'node:util';
import * as nest from '@nestjs/common';
import { attachVerdict, type ErrorVerdict } from '../../core/failures/error-verdict.js';
import { isA } from '../../core/failures/error-fields.js';
import { verdictForCopy } from '../../core/failures/failure-classification.js';
import * as ours from '../../core/errors.js';
import { findPeer } from '../../core/optional-peer.js';
import { toJobError, type JobError } from '../job.js';
import { FORMAT_VERSION, toText, type Envelope } from './envelope.js';
import { isPlainObject, simpleFieldsOf } from './plain-data.js';

/** An error as plain data, from which another process can make one that is handled the same way. */
interface PortableError {
  /** The nearest class that every process has. */
  readonly class: string;
  /** The error's own strings, numbers and booleans, such as `code`, and its response's status. */
  readonly fields: Record<string, unknown>;
  /** The body of an `HttpException`. */
  readonly response?: string | Record<string, unknown>;
  readonly verdict?: ErrorVerdict;
  readonly cause?: PortableError;
}

interface Failure extends Envelope {
  readonly error: JobError;
  readonly thrown: PortableError;
}

const MOST_CAUSES = 4;
const LONGEST_MESSAGE = 4096;

type ErrorClass = abstract new (...args: never[]) => Error;

const CLASSES = new Map<string, ErrorClass>();

function addErrorClasses(exports: object): void {
  for (const [name, value] of Object.entries(exports) as [string, unknown][]) {
    if (typeof value === 'function' && value.prototype instanceof Error) {
      CLASSES.set(name, value as ErrorClass);
    }
  }
}
addErrorClasses({ ...nest, ...ours, TypeError, RangeError, SyntaxError });

/** Adds the exceptions of the transports that the app has installed, which Nest has loaded. */
export async function loadTransportErrors(): Promise<void> {
  const rpc = await findPeer('@nestjs/microservices');
  const ws = await findPeer('@nestjs/websockets');
  addErrorClasses({ ...rpc, ...ws });
}

/**
 * The answer that an `RpcException` or `WsException` holds. An instance in it, such as gRPC's
 * `Metadata` or a client's socket, would arrive broken or give secrets away, so it stays behind.
 */
function answerOf(answer: object): object {
  if (Array.isArray(answer)) return answer as unknown[];
  const isData = (value: unknown) =>
    typeof value !== 'object' ||
    !value ||
    Array.isArray(value) ||
    types.isDate(value) ||
    isPlainObject(value);
  return isPlainObject(answer)
    ? Object.fromEntries(Object.entries(answer).filter(([, value]) => isData(value)))
    : { ...simpleFieldsOf(answer), message: (answer as Error).message };
}

function nearestClassOf(error: object | null): string {
  if (!error) return 'Error';
  const prototype = Object.getPrototypeOf(error) as object | null;
  const known = [...CLASSES].find(([, errorClass]) => errorClass.prototype === prototype);
  return known?.[0] ?? nearestClassOf(prototype);
}

function toPortableError(thrown: unknown, causesLeft = MOST_CAUSES): PortableError {
  const error = (typeof thrown === 'object' ? (thrown ?? {}) : {}) as Record<string, unknown>;
  const { cause, response, error: answer } = error;
  const fields = simpleFieldsOf(error);
  if (causesLeft < MOST_CAUSES) Object.assign(fields, toJobError(thrown));
  if (typeof answer === 'object' && answer && isA(error, /^(Rpc|Ws)Exception$/)) {
    fields.error = answerOf(answer);
  }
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

function fromPortableError(portable: PortableError): Error {
  const { fields, response, cause } = portable;
  const error =
    response === undefined ? new Error() : new nest.HttpException(response, Number(fields.status));
  Object.setPrototypeOf(error, (CLASSES.get(portable.class) ?? Error).prototype as object);
  attachVerdict(error, portable.verdict);
  return Object.assign(error, fields, cause && { cause: fromPortableError(cause) });
}

/** A `failedReason` that keeps what was thrown, so that both are stored in one step. */
export function toFailedReason(cause: unknown): string {
  const [error, thrown] = [toJobError(cause), toPortableError(cause)];
  const failure: Failure = { v: FORMAT_VERSION, error, thrown };
  try {
    return toText(failure);
  } catch {
    // A body that is too large, or is not JSON, must not hide the failure itself.
    const message = error.message.slice(0, LONGEST_MESSAGE);
    const fields = { status: error.status, error: thrown.fields.error && message };
    const brief = { ...thrown, fields, response: thrown.response && message, cause: undefined };
    return JSON.stringify({ ...failure, error: { ...error, message }, thrown: brief });
  }
}

/** BullMQ and its tools give reasons of their own, in plain words. */
export function errorFrom(reason: string, policy: string, retryAfterMs = 0): Error {
  if (reason === 'dropped') return new ours.OverloadedError('dropped', policy, retryAfterMs);
  if (reason === 'expired') return new ours.OverloadedError('queue_timeout', policy, retryAfterMs);
  if (!reason.startsWith('{"v":')) return new Error(reason);
  const { error, thrown } = JSON.parse(reason) as Failure;
  return Object.assign(fromPortableError(thrown), error);
}
