import type { Type } from '@nestjs/common';
import { Observable, Subject } from 'rxjs';
import { returnKindOf } from '../../core/calls/pipeline.js';
import type { ReturnKind } from '../../core/calls/protected-call.js';
import type { ProtectedMethod } from '../../core/policy.js';
import { signalIndexAt, type MethodSite } from '../decorators/policy-host.js';

/** `innermost` is the wrapper that is nearest to the method as it was written. */
export function signatureOf(
  innermost: MethodSite | undefined,
): Pick<ProtectedMethod, 'signalIndex' | 'parameterCount'> {
  if (!innermost) return { signalIndex: undefined, parameterCount: 0 };
  const { holder, key, original } = innermost;
  const signalIndex = signalIndexAt(holder, key);
  // A function's own length stops at the first parameter with a default.
  const types = Reflect.getOwnMetadata('design:paramtypes', holder, key) as unknown[] | undefined;
  const parameterCount = Math.max(types?.length ?? 0, original.length, (signalIndex ?? -1) + 1);
  return { signalIndex, parameterCount };
}

/** Another library's wrapper may hide the method's form, and may change it by being `async`. */
export function returnsAt(
  { holder, key, original }: MethodSite,
  innermost: MethodSite,
): ReturnKind {
  const inner = returnKindOf(innermost.original);
  const forms = [returnKindOf(original), inner === 'async' ? 'promise' : inner] as const;
  const type = Reflect.getOwnMetadata('design:returntype', holder, key) as Type | undefined;
  const isA = (base: Type): boolean => type === base || type?.prototype instanceof base;
  // A Subject cannot be made up before the method has run.
  const isObservable = isA(Observable) && !isA(Subject);
  const declared = type === Promise ? 'promise' : isObservable ? 'observable' : 'unknown';
  return forms.find((form) => form !== 'unknown') ?? declared;
}
