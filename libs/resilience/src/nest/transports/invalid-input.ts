// Nest runs pipes inside the last interceptor, to which their errors look like the handler's own.
import type { PipeTransform, Type } from '@nestjs/common';
import { isThenable } from '../../core/maybe-promise.js';

const watched = new WeakSet<object>();
const pipeErrors = new WeakSet<object>();

/** Whether a watched pipe threw it, so that the handler never began. */
export function isInvalidInput(error: unknown): boolean {
  return pipeErrors.has(error as object);
}

export function watchPipe(pipe: PipeTransform | Type<PipeTransform>): void {
  const target = (typeof pipe === 'function' ? pipe.prototype : pipe) as Partial<PipeTransform>;
  const { transform } = target;
  if (!transform || watched.has(transform)) return;
  target.transform = function (...args): unknown {
    try {
      const result: unknown = transform.apply(this, args);
      return isThenable(result) ? result.then(undefined, rethrow) : result;
    } catch (error) {
      return rethrow(error);
    }
  };
  watched.add(target.transform);
}

function rethrow(error: unknown): never {
  if (typeof error === 'object' && error !== null) pipeErrors.add(error);
  throw error;
}
