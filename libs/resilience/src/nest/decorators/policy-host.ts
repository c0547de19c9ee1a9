import { Inject, Optional } from '@nestjs/common';
import type { Stream } from '../../core/calls/call.js';
import type { Method } from '../../core/calls/method-runner.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import { unlessMocked, type OptionalProvider } from '../unless-mocked.js';

/** One use of a decorator. Its arguments are checked at boot, where the place can be named. */
export interface Declaration {
  readonly decorator: string;
  readonly args: readonly unknown[];
  /** Such as `Billing.charge @CircuitBreaker`. */
  readonly place: string;
}

/** A wrapped method. It is shared by every application, so it holds no policy or state. */
export interface MethodSite {
  /** Where the wrapper is. */
  readonly prototype: object;
  /** Where the method is written: `prototype`, or a parent of it. */
  readonly holder: object;
  readonly key: string;
  readonly original: Method;
  readonly wrapper: Method;
  readonly declarations: Declaration[];
}

/** Runs wrapped methods under one application's policies. */
export interface PolicyHost extends OptionalProvider {
  call(site: MethodSite, self: object, args: unknown[]): unknown;
  /** Takes what a plain method under a class's decorator gave, and gives what its caller gets. */
  adopt(
    site: MethodSite,
    self: object,
    args: unknown[],
    result: Stream | PromiseLike<unknown>,
  ): unknown;
  /** Hears of each class that Nest makes an instance of. */
  welcome(owner: object): void;
}

/**
 * The property, and the token, through which Nest gives an instance of any scope its host. When
 * the module is missing, Nest stops the boot and prints this text.
 */
export const POLICY_HOST = Symbol.for('import ResilienceModule.forRoot() in the root module');

export interface Hosted {
  [POLICY_HOST]?: PolicyHost;
}

const DECORATED = 'nestjs-breakwater:decorated';
export const SIGNAL_INDEX = 'nestjs-breakwater:signal-index';

/** Held weakly, since a test may never close its application. */
const openHosts = new Set<WeakRef<PolicyHost>>();

const isUnitTest = (): boolean => process.env.NODE_ENV === 'test';

export function requirePolicyHost(prototype: object): void {
  if (isDecorated(prototype.constructor)) return;
  Reflect.defineMetadata(DECORATED, true, prototype.constructor);
  Inject(POLICY_HOST)(prototype, POLICY_HOST);
  if (isUnitTest()) Optional()(prototype, POLICY_HOST);
  Object.defineProperty(prototype, POLICY_HOST, {
    configurable: true,
    set(this: object, injected: PolicyHost) {
      const host = unlessMocked(POLICY_HOST, injected);
      if (!host) return;
      // Not enumerable, so that it shows in no copy, comparison or log of the instance.
      Reflect.defineProperty(this, POLICY_HOST, {
        value: host,
        configurable: true,
        writable: true,
      });
      host.welcome(this.constructor);
    },
  });
}

export function isDecorated(owner: object): boolean {
  return Reflect.hasMetadata(DECORATED, owner);
}

export function signalIndexAt(prototype: object, key: string | symbol): number | undefined {
  return Reflect.getOwnMetadata(SIGNAL_INDEX, prototype, key) as number | undefined;
}

/** Offers `host` to instances that Nest did not make. Returns the function that ends that. */
export function openHost(host: PolicyHost): () => void {
  const reference = new WeakRef(host);
  openHosts.add(reference);
  return () => openHosts.delete(reference);
}

/**
 * An instance that was made by `new` or by a scoped factory gets the one open application. Only a
 * unit test may have none.
 */
export function hostOf(site: MethodSite, self: Hosted | undefined): PolicyHost | undefined {
  if (self?.[POLICY_HOST]) return self[POLICY_HOST];
  for (const reference of openHosts) if (!reference.deref()) openHosts.delete(reference);
  const [first] = openHosts;
  if (openHosts.size === 1) return first?.deref();
  if (!first && isUnitTest()) return undefined;
  const cause = first
    ? `${openHosts.size} applications are open, and none of them made this instance. Get it from one, or close the others`
    : 'no application that imports ResilienceModule is open';
  const place = `${site.prototype.constructor.name}.${site.key}`;
  throw new ResilienceConfigError(place, `cannot be protected: ${cause}`);
}
