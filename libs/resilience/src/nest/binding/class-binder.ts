import type { Type } from '@nestjs/common';
import * as v from 'valibot';
import type { Method } from '../../core/calls/method-runner.js';
import { composePipelines } from '../../core/calls/pipeline.js';
import type { ProtectedCall } from '../../core/calls/protected-call.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import type { Environment } from '../../core/environment.js';
import {
  duration,
  flag,
  oneOf,
  optionsObject,
  orOff,
  parseOptions,
} from '../../core/option-schemas.js';
import type { PolicyCatalogs } from '../../core/policy-catalog.js';
import type { ProtectedMethod } from '../../core/policy.js';
import { PRIORITIES } from '../../core/priority.js';
import { methodsOf, prototypeChain } from '../decorators/class-methods.js';
import { coverClass, ownClassDeclarations, wrapOn } from '../decorators/declarations.js';
import { sitesAt, watcherOf } from '../decorators/method-site.js';
import { signalIndexAt, type Declaration, type MethodSite } from '../decorators/policy-host.js';
import { accessOf, isEventStream, transportsOf, takesHttpObjects } from '../internals/metadata.js';
import { markHandler } from '../transports/handler-plan.js';
import { Precheck } from '../transports/http/precheck.js';
import { isOperational } from '../transports/http/operational-route.js';
import { unattendedOf } from '../transports/unattended.js';
import { returnsAt, signatureOf } from './method-signature.js';
import { nearest, resolveUses, type DeclaredUse, type Levels } from './policy-resolver.js';

export interface BoundMethod extends ProtectedMethod {
  /** A health or metrics route. */
  readonly operational: boolean;
  /** The `admission` of its `@Deadline`, if that states one. */
  readonly admits: boolean | undefined;
  /** Whether anything of ours runs around the method itself. */
  isWrapped: boolean;
  /** Set on a route whose policies are on. */
  precheck?: Precheck;
}

/** What one application does with the methods of one class. */
export interface BoundClass {
  readonly methods: Map<string, BoundMethod>;
  /** A wrapped method with no call here is called as it is. */
  readonly calls: Map<MethodSite, ProtectedCall | undefined>;
}

export interface BindingServices {
  readonly environment: Environment;
  readonly catalogs: PolicyCatalogs;
  globalUses(): readonly DeclaredUse[];
  singletonOf(owner: Type<object>): object | undefined;
}

interface Target {
  readonly name: string;
  readonly key: string;
  /** The function that an instance has; none for a method that is reached only through `super`. */
  readonly exposed?: Method;
  readonly sites: readonly MethodSite[];
  readonly classLevels: Levels;
}

const prioritySchema = oneOf(PRIORITIES);
const deadlineOptions = optionsObject({ admission: v.optional(flag) });

/** Composes the policies of a class's methods. */
export function bindClass(owner: Type<object>, services: BindingServices): BoundClass {
  const prototype = owner.prototype as object;
  const chain = [...prototypeChain(prototype)];
  const classLevels = classLevelsOf(owner);
  const covered = coveredKeys(prototype, classLevels.flat());
  const bound: BoundClass = { methods: new Map(), calls: new Map() };
  const reached = new Set<MethodSite | undefined>();

  for (const method of methodsOf(prototype)) {
    const { holder, key } = method;
    let sites = sitesAt(holder, key);
    if (sites.length === 0 && signalIndexAt(holder, key) !== undefined)
      sites = [wrapOn(holder, method)];
    reached.add(sites[0]);
    const exposed = Reflect.get(prototype, key) as Method;
    if (sites.length === 0 && transportsOf(exposed).length === 0) continue;
    const name = `${owner.name}.${key}`;
    const target = { name, key, exposed, sites, classLevels: covered.has(key) ? classLevels : [] };
    bound.methods.set(key, bindMethod(owner, target, services, bound));
  }
  // An overridden method runs inside the class's policies, which must not apply twice.
  for (const link of chain) {
    for (const key of Object.getOwnPropertyNames(link)) {
      const sites = sitesAt(link, key);
      if (sites.length === 0 || reached.has(sites[0])) continue;
      const name = `${owner.name}.${link.constructor.name}.${key}`;
      bindMethod(owner, { name, key, sites, classLevels: [] }, services, bound);
    }
  }
  return bound;
}

/** Composes a class's policies around a plain method, once that has given a stream. */
export function bindWatched(
  owner: Type<object>,
  site: MethodSite,
  services: BindingServices,
  bound: BoundClass,
): void {
  const { key } = site;
  // A parent's method that is reached through `super` is protected with the one that called it.
  if (watcherOf(Reflect.get(owner.prototype as object, key) as Method) !== site) return;
  const target = {
    name: `${owner.name}.${key}`,
    key,
    sites: [site],
    classLevels: classLevelsOf(owner),
  };
  bindMethod(owner, target, services, bound);
}

function classLevelsOf(owner: Type<object>): Levels {
  const chain = [...prototypeChain(owner.prototype as object)];
  return chain.map((link) => ownClassDeclarations(link.constructor)).reverse();
}

function bindMethod(
  owner: Type<object>,
  { name, key, exposed, sites, classLevels }: Target,
  services: BindingServices,
  bound: BoundClass,
): BoundMethod {
  const { catalogs, environment } = services;
  const own = sites.flatMap(({ declarations }) => declarations);
  const levels = [...classLevels, own];
  const transports = exposed ? transportsOf(exposed) : [];
  const isRoute = transports.includes('http');
  const operational = isRoute && exposed !== undefined && isOperational(owner, exposed);
  const inherited = isRoute && !operational ? services.globalUses() : [];
  const uses = resolveUses(catalogs, name, levels, inherited);
  const priority = nearest('Priority', levels);
  const deadline = nearest('Deadline', levels);
  const innermost = sites.at(-1);
  const method: BoundMethod = {
    name,
    owner,
    key,
    uses,
    isRoute,
    operational,
    handler: exposed && transports.length > 0 ? markHandler(owner, key, exposed) : undefined,
    unattended: exposed && unattendedOf({ owner, key, method: exposed }, environment),
    ...signatureOf(innermost),
    takesHttpObjects: isRoute && takesHttpObjects(owner, key),
    access: exposed && accessOf(exposed),
    priority: priority && parseOptions(prioritySchema, priority.args[0], priority.place),
    deadlineMs:
      deadline && (parseOptions(orOff(duration()), deadline.args[0], deadline.place) ?? Infinity),
    admits:
      deadline && parseOptions(deadlineOptions, deadline.args[1] ?? {}, deadline.place).admission,
    singleton: () => services.singletonOf(owner),
    isWrapped: false,
  };

  const siteOf = (use: DeclaredUse) =>
    sites.find(({ declarations }) => declarations.includes(use.declaration)) ?? sites[0];
  const layers = sites.map((site) => ({
    original: site.original,
    returns: returnsAt(site, innermost ?? site),
    uses: uses.filter((use) => siteOf(use) === site),
  }));
  if (exposed && isRoute && !environment.settings.policiesOff) {
    method.precheck = new Precheck(method, isEventStream(exposed), environment);
  }
  const calls = composePipelines(method, layers, environment, method.precheck?.adapt);
  for (const [index, site] of sites.entries()) {
    const call = calls[index];
    if (call) bound.calls.set(site, call);
  }
  method.isWrapped = calls.some(Boolean);
  return method;
}

function coveredKeys(prototype: object, [first]: readonly Declaration[]): Set<string> {
  const covered = new Set(first ? coverClass(prototype) : []);
  if (!first || covered.size > 0) return covered;
  throw new ResilienceConfigError(
    first.place,
    `would protect nothing: ${prototype.constructor.name} has no methods`,
  );
}
