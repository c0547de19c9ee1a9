import { types } from 'node:util';
import { Inject } from '@nestjs/common';
import { ResilienceConfigError } from '../../core/config-error.js';
import type { Declaration } from './declarations.js';

export type Method = (this: object, ...args: unknown[]) => unknown;

/** A wrapped method. It is shared by every application, so it holds no policy or state. */
export interface MethodSite {
  /** Unique in the process, for array look-ups. */
  readonly id: number;
  /** Where the wrapper is. */
  readonly prototype: object;
  /** Where the method is written: `prototype`, or a parent of it. */
  readonly holder: object;
  readonly key: string;
  readonly original: Method;
  readonly declarations: Declaration[];
  /** On a route, the position of the extra argument in which Nest passes the request. */
  requestIndex: number | undefined;
}

/** Runs wrapped methods under one application's policies. */
export interface PolicyHost {
  call(site: MethodSite, self: object, args: unknown[]): unknown;
}

/**
 * The property, and the token, through which Nest gives an instance of any scope its host. When
 * the module is missing, Nest stops the boot and prints this text.
 */
export const POLICY_HOST = Symbol.for('import ResilienceModule.forRoot() in the root module');

export interface Hosted {
  [POLICY_HOST]?: PolicyHost;
}

const SITE = 'nestjs-breakwater:site';
const DECORATED = 'nestjs-breakwater:decorated';

let siteCount = 0;

export function requirePolicyHost(prototype: object): void {
  if (isDecorated(prototype.constructor)) return;
  Reflect.defineMetadata(DECORATED, true, prototype.constructor);
  Inject(POLICY_HOST)(prototype, POLICY_HOST);
}

export function isDecorated(owner: object): boolean {
  return Reflect.hasMetadata(DECORATED, owner);
}

export function siteAt(prototype: object, key: string | symbol): MethodSite | undefined {
  return Reflect.getOwnMetadata(SITE, prototype, key) as MethodSite | undefined;
}

/** Puts a wrapper into `descriptor` that hands each call to the instance's host. */
export function wrapMethod(
  prototype: object,
  key: string | symbol,
  descriptor: PropertyDescriptor,
  holder = prototype,
): MethodSite {
  const original = descriptor.value as Method;
  const site: MethodSite = {
    id: siteCount++,
    prototype,
    holder,
    key: String(key),
    original,
    declarations: [],
    requestIndex: undefined,
  };
  descriptor.value = disguise(original, function (this: Hosted | undefined, ...args) {
    const host = this?.[POLICY_HOST];
    return host ? host.call(site, this, args) : failWithoutHost(site);
  });
  Reflect.defineMetadata(SITE, site, prototype, key);
  requirePolicyHost(prototype);
  return site;
}

/** Gives `wrapper` the name, length and metadata by which Nest and its tools know `original`. */
export function disguise(original: Method, wrapper: Method): Method {
  Object.defineProperties(wrapper, {
    name: { value: original.name },
    length: { value: original.length },
  });
  for (const key of Reflect.getMetadataKeys(original)) {
    Reflect.defineMetadata(key, Reflect.getMetadata(key, original), wrapper);
  }
  return wrapper;
}

function failWithoutHost({ prototype, key, original }: MethodSite): Promise<never> {
  const error = new ResilienceConfigError(
    `${prototype.constructor.name}.${key}`,
    'cannot be protected on this instance. Get the instance from a Nest application that imports ' +
      'ResilienceModule, and call the method on it after its constructor has run',
  );
  if (types.isAsyncFunction(original)) return Promise.reject(error);
  throw error;
}
