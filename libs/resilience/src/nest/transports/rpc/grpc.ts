import type { ArgumentsHost } from '@nestjs/common';
import type { ResilienceError } from '../../../core/errors.js';

const RESOURCE_EXHAUSTED = 8;
const DEADLINE_EXCEEDED = 4;
const UNAVAILABLE = 14;
const CODES: Partial<Record<number, number>> = { 429: RESOURCE_EXHAUSTED, 504: DEADLINE_EXCEEDED };

interface Metadata {
  set(key: string, value: string): void;
}

/** A call of @grpc/grpc-js. */
interface GrpcCall {
  readonly metadata: Metadata;
  readonly cancelled: boolean;
  sendMetadata: unknown;
  once(event: 'cancelled', listener: () => void): unknown;
}

/** Its place among the arguments depends on how the method streams. */
export function grpcCallOf(host: ArgumentsHost): GrpcCall | undefined {
  return host
    .getArgs<(GrpcCall | undefined)[]>()
    .find((argument) => typeof argument?.sendMetadata === 'function');
}

export function grpcStatus(error: ResilienceError, call: GrpcCall): object {
  const metadata = new (call.metadata.constructor as new () => Metadata)();
  metadata.set('retry-after', `${error.retryAfterSeconds}`);
  return { code: CODES[error.getStatus()] ?? UNAVAILABLE, message: error.message, metadata };
}

/** Calls back when the client cancels or its deadline passes, and after an answer too. */
export function onGrpcCancelled(call: GrpcCall, listener: () => void): void {
  if (call.cancelled) listener();
  else call.once('cancelled', listener);
}
