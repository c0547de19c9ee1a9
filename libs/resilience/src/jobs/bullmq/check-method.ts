import { ResilienceConfigError } from '../../core/config-error.js';
import type { PolicyIdentity, ProtectedMethod } from '../../core/policy.js';

/** Throws unless a stored job, which has only its arguments, can run the method. */
export function checkDurableMethod(
  { name }: PolicyIdentity,
  method: ProtectedMethod,
  earlier: ProtectedMethod | undefined,
): void {
  if (earlier) {
    throw new ResilienceConfigError(
      method.name,
      `the durable queue '${name}' already runs ${earlier.name}; give each method its own queue`,
    );
  }
  if (method.takesHttpObjects) {
    throw new ResilienceConfigError(
      method.name,
      'a durable job has no request or response, so it cannot take @Req(), @Res() or @Next()',
    );
  }
}

export function singletonOf(method: ProtectedMethod): object {
  const self = method.singleton();
  if (self) return self;
  throw new ResilienceConfigError(
    method.name,
    'a durable job runs on a singleton, but this class is request-scoped or transient, or depends on a request-scoped provider',
  );
}
