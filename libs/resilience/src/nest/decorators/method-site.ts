import type { Method } from '../../core/calls/method-runner.js';
import { standInFor } from '../../core/calls/pipeline.js';
import {
  callWithoutHost,
  POLICY_HOST,
  requirePolicyHost,
  type Hosted,
  type MethodSite,
} from './policy-host.js';

const SITES = 'nestjs-breakwater:sites';

let siteCount = 0;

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
    const host = (self as Hosted | undefined)?.[POLICY_HOST];
    return host ? host.call(site, self, args) : callWithoutHost(site, self, args);
  });
  const id = siteCount++;
  const site = { id, prototype, holder, key: String(key), original, wrapper, declarations: [] };
  descriptor.value = withMetadataOf(original, wrapper);
  Reflect.defineMetadata(SITES, [site, ...inner], prototype, key);
  requirePolicyHost(prototype);
  return site;
}

/** Nest and its tools know a method by the metadata on its function. */
export function withMetadataOf(original: Method, wrapper: Method): Method {
  for (const key of Reflect.getMetadataKeys(original)) {
    Reflect.defineMetadata(key, Reflect.getMetadata(key, original), wrapper);
  }
  return wrapper;
}
