import { ResilienceError } from '../errors.js';
import { findInCauses } from './clients.js';
import { fieldsOf, type Fields } from './error-fields.js';
import { verdictOn } from './error-verdict.js';

const REFUSING_STATUSES = [429, 503];
const GRPC_RESOURCE_EXHAUSTED = 8;
const GRPC_UNAVAILABLE = 14;
const GRPC_DEADLINE_EXCEEDED = 4;

function statusIn(link: Fields): number | undefined {
  if (link instanceof ResilienceError) return link.getStatus();
  const { code, metadata } = link;
  if (typeof code === 'number' && metadata) {
    if (code === GRPC_RESOURCE_EXHAUSTED) return 429;
    if (code === GRPC_DEADLINE_EXCEEDED) return 504;
    return code === GRPC_UNAVAILABLE ? 503 : undefined;
  }
  // An app may wrap the answer in one of Nest's exceptions, whose status is meant for its own client.
  if (typeof link.getStatus === 'function' && link.cause) return verdictOn(link)?.status;
  const response = fieldsOf(link.response);
  const { httpStatusCode } = fieldsOf(link.$metadata);
  const stated = [
    link.status,
    link.statusCode,
    response.status,
    response.statusCode,
    httpStatusCode,
  ];
  return verdictOn(link)?.status ?? stated.find((status) => typeof status === 'number');
}

/** The HTTP status, or its like, with which a dependency answered in an error or a response. */
export function statusOf(failure: unknown): number | undefined {
  return findInCauses(failure, statusIn);
}

/** Whether a dependency said that it has no room at present, which is not the same as being broken. */
export function isRefusalAnswer(failure: unknown): boolean {
  return REFUSING_STATUSES.includes(statusOf(failure) ?? 0);
}
