import { types } from 'node:util';
import type { Method } from '../../core/calls/method-runner.js';
import { standInFor } from '../../core/calls/pipeline.js';
import { isStream, isSubject } from '../../core/calls/streams.js';
import { hostOf, requirePolicyHost, signalIndexAt, type MethodSite } from './policy-host.js';

const SITES = 'nestjs-breakwater:sites';
const WATCHED = 'nestjs-breakwater:watched';

/** A method's wrappers from the outside in. Another library's decorator stands between any two. */
export function sitesAt(prototype: object, key: string | symbol): readonly MethodSite[] {
  return (Reflect.getOwnMetadata(SITES, prototype, key) as MethodSite[] | undefined) ?? [];
}

export function sitesOn(prototype: object): MethodSite[] {
  return Object.getOwnPropertyNames(prototype).flatMap((key) => sitesAt(prototype, key));
}

/** Puts a wrapper into `descriptor` that hands each call to the instance's host, unless one is on top. */
export function wrapMethod(
  prototype: object,
  key: string | symbol,
  descriptor: PropertyDescriptor,
  holder = prototype,
): MethodSite {
  const original = descriptor.value as Method;
  const inner = sitesAt(prototype, key);
  if (inner[0]?.wrapper === original) return inner[0];

  const wrapper = standInFor(original, (self, args): unknown => {
    const host = hostOf(site, self);
    if (host) return host.call(site, self, args);
    const signalIndex = signalIndexAt(holder, key);
    if (signalIndex !== undefined) args[signalIndex] ??= new AbortController().signal;
    return original.apply(self, args);
  });
  const site = { prototype, holder, key: String(key), original, wrapper, declarations: [] };
  descriptor.value = withMetadataOf(original, wrapper);
  Reflect.defineMetadata(SITES, [site, ...inner], prototype, key);
  requirePolicyHost(prototype);
  return site;
}

/** Only its result shows whether a plain method is a helper or a call, so the host sees that. */
export function watchMethod(prototype: object, key: string, holder: object): void {
  const original = Reflect.get(prototype, key) as Method;
  if (Reflect.hasMetadata(WATCHED, original)) return;
  const wrapper = standInFor(original, (self, args): unknown => {
    const result = original.apply(self, args);
    const isCall = (isStream(result) && !isSubject(result)) || types.isPromise(result);
    return (isCall && hostOf(site, self)?.adopt(site, self, args, result)) || result;
  });
  const site = { prototype, holder, key, original, wrapper, declarations: [] };
  Reflect.defineMetadata(WATCHED, site, withMetadataOf(original, wrapper));
  Object.defineProperty(prototype, key, { value: wrapper, writable: true, configurable: true });
}

/** The site that watches a function, if any. */
export function watcherOf(method: Method): MethodSite | undefined {
  return Reflect.getMetadata(WATCHED, method) as MethodSite | undefined;
}

/** Nest and its tools know a method by the metadata on its function. */
export function withMetadataOf(original: Method, wrapper: Method): Method {
  for (const key of Reflect.getMetadataKeys(original)) {
    Reflect.defineMetadata(key, Reflect.getMetadata(key, original), wrapper);
  }
  return wrapper;
}
