import type { Type } from '@nestjs/common';
import { PATH_METADATA } from '@nestjs/common/constants.js';
import type { ModulesContainer } from '@nestjs/core';
import type { InstanceWrapper } from '@nestjs/core/injector/instance-wrapper.js';
import { appClasses, singletonOf, type AppClass } from '../nest/internals/container.js';
import { prototypeChain } from '../nest/decorators/class-methods.js';
import { sitesAt } from '../nest/decorators/method-site.js';
import { isDecorated } from '../nest/decorators/policy-host.js';
import type { HandlerRef } from '../nest/transports/handler-plan.js';

/** For each method of a class, the members that it names; `undefined` if that cannot be read. */
type Mentions = Map<string, Set<string> | undefined>;

/**
 * Finds the methods that a handler may call, among those of the providers that its controller
 * injects, however indirectly. It goes by the names in each method's source, and where it cannot
 * read one, it takes that method to call everything.
 */
export class CallGraph {
  private readonly classes = new Map<InstanceWrapper, AppClass>();
  private readonly mentions = new Map<AppClass, Mentions>();
  private readonly reachable = new Map<AppClass, AppClass[]>();
  private readonly leading = new Map<AppClass, boolean>();

  constructor(modules: ModulesContainer) {
    for (const appClass of appClasses(modules)) this.classes.set(appClass.wrapper, appClass);
  }

  get owners(): Type<object>[] {
    return [...new Set(Array.from(this.classes.values(), ({ owner }) => owner))];
  }

  /** Itself included. Nothing is followed beyond a method for which `endsAt` holds. */
  calledBy(handler: HandlerRef, endsAt: (method: HandlerRef) => boolean): HandlerRef[] {
    const found = new Map<AppClass, Set<string>>();
    const isWhole = new Set<AppClass>();
    const visit = (appClass: AppClass, key: string): void => {
      const keys = found.get(appClass) ?? new Set();
      if (keys.has(key)) return;
      found.set(appClass, keys.add(key));
      if (endsAt({ owner: appClass.owner, key })) return;
      const names = this.mentionsOf(appClass).get(key);
      for (const next of this.reachableFrom(appClass)) {
        if (isWhole.has(next) || !this.leadsToPolicy(next)) continue;
        const methods = this.mentionsOf(next);
        if (names) {
          for (const name of names) if (methods.has(name)) visit(next, name);
        } else {
          const all = [...methods.keys()].filter((name) => !isRoute(next, name));
          found.set(next, new Set([...(found.get(next) ?? []), ...all]));
          isWhole.add(next);
        }
      }
    };
    const controller = [...this.classes.values()].find(({ owner }) => owner === handler.owner);
    if (controller) visit(controller, handler.key);
    return [...found].flatMap(([{ owner }, keys]) => Array.from(keys, (key) => ({ owner, key })));
  }

  private reachableFrom(appClass: AppClass): AppClass[] {
    const known = this.reachable.get(appClass);
    if (known) return known;
    const reached = new Set([appClass.wrapper]);
    for (const wrapper of reached) for (const next of dependenciesOf(wrapper)) reached.add(next);
    const classes = [...reached].flatMap((wrapper) => this.classes.get(wrapper) ?? []);
    this.reachable.set(appClass, classes);
    return classes;
  }

  private leadsToPolicy(appClass: AppClass): boolean {
    const leads =
      this.leading.get(appClass) ??
      this.reachableFrom(appClass).some(({ owner }) => isDecorated(owner));
    this.leading.set(appClass, leads);
    return leads;
  }

  private mentionsOf(appClass: AppClass): Mentions {
    const mentions = this.mentions.get(appClass) ?? readMentions(appClass);
    this.mentions.set(appClass, mentions);
    return mentions;
  }
}

/** A handler is seldom called by another. */
function isRoute({ owner }: AppClass, key: string): boolean {
  const method: unknown = Object.getOwnPropertyDescriptor(owner.prototype, key)?.value;
  return typeof method === 'function' && Reflect.hasMetadata(PATH_METADATA, method);
}

function readMentions(appClass: AppClass): Mentions {
  const prototypes = [...prototypeChain(appClass.owner.prototype as object)];
  const classSource = prototypes.map(({ constructor }) => String(constructor)).join();
  // A factory may provide a string.
  const instance = Object(singletonOf(appClass)) as object;
  const mentions: Mentions = new Map();
  for (const holder of [instance, ...prototypes]) {
    const members = Object.getOwnPropertyDescriptors(holder);
    for (const [key, { value, get }] of Object.entries<{ value?: unknown; get?: unknown }>(
      members,
    )) {
      const method = sitesAt(holder, key).at(-1)?.original ?? get ?? value;
      if (typeof method !== 'function' || key === 'constructor') continue;
      const source = Function.prototype.toString.call(method);
      // Another library's wrapper hides the method, and `service[name]()` hides the name.
      const isReadable = classSource.includes(source) && !/\]\s*\(/.test(source);
      const inSubclass = mentions.has(key) ? mentions.get(key) : [];
      const names = source.match(/(?<=\.\s*)[\w$]+/g) ?? [];
      mentions.set(key, isReadable && inSubclass ? new Set([...inSubclass, ...names]) : undefined);
    }
  }
  return mentions;
}

/** Nest leaves each list unset when it would be empty, whatever its types say. */
interface Dependent {
  getCtorMetadata(): InstanceWrapper[] | undefined;
  getPropertiesMetadata(): { wrapper: InstanceWrapper }[] | undefined;
}

function dependenciesOf(wrapper: Dependent): InstanceWrapper[] {
  const byProperty = wrapper.getPropertiesMetadata()?.map((property) => property.wrapper);
  return [wrapper.getCtorMetadata() ?? [], byProperty ?? []].flat();
}
