import * as v from 'valibot';
import { ResilienceConfigError } from './config-error.js';
import { digest } from './digest.js';
import type { Environment } from './environment.js';
import { parseOptions, show } from './option-schemas.js';
import { readPolicyName, readPolicyReference, withoutUnset } from './policy-reference.js';
import type { Policy, PolicyIdentity, PolicyKind, PolicyUse, RawOptions } from './policy.js';

interface Definition {
  readonly options: RawOptions;
  readonly place: string;
}

/** One application's policies of one kind. The same name always gives the same policy. */
export class PolicyCatalog<P extends Policy = Policy> {
  private readonly inModule = new Map<string, RawOptions>();
  private readonly onDecorators = new Map<string, Definition>();
  /** By name, what overrides have changed. */
  private readonly changed = new Map<string, RawOptions>();
  private readonly created = new Map<string, { policy: P; options: RawOptions }>();
  /** Whether `{ name }` alone is enough to define a policy. */
  private readonly hasDefaults: boolean;

  constructor(
    readonly kind: PolicyKind<P>,
    moduleSettings: Readonly<Record<string, RawOptions>>,
    private readonly environment: Environment,
  ) {
    this.hasDefaults = v.is(kind.schema, {});
    const place = `ResilienceModule ${kind.key}`;
    for (const [text, options] of Object.entries(moduleSettings)) {
      const name = readPolicyName(text, place);
      if (this.inModule.has(name))
        throw new ResilienceConfigError(place, `has ${show(name)} twice`);
      this.inModule.set(name, withoutUnset(options));
    }
  }

  all(): P[] {
    return Array.from(this.created.values(), ({ policy }) => policy);
  }

  /** A policy by its name, or by `Class.method` if it has none. */
  get(name: string, place: string): P {
    return this.entryOf(name, place).policy;
  }

  /** Checks a change to a running policy's own options, and gives the function that makes it. */
  prepareUpdate(name: string, changes: RawOptions, place: string): () => void {
    const { policy, options } = this.entryOf(name, place);
    const { liveOptions = [], schema } = this.kind;
    const fixed = Object.keys(changes).filter((option) => !liveOptions.includes(option));
    if (fixed.length > 0) {
      const cause = `${fixed.join(', ')} cannot change while it runs (${liveOptions.join(', ') || 'nothing'} can)`;
      throw new ResilienceConfigError(place, cause);
    }
    const settings = parseOptions(schema, { ...options, ...withoutUnset(changes) }, place);
    return () => {
      this.changed.set(name, withoutUnset(changes));
      policy.update?.(settings);
    };
  }

  /** The options that a policy runs with, as they were given: with overrides, and no defaults. */
  optionsOf(name: string): RawOptions {
    return { ...this.created.get(name)?.options, ...this.changed.get(name) };
  }

  /** Notes a decorator's argument, in case it defines or mentions a name. */
  collect(argument: unknown, place: string): void {
    const { name, options, isBareName } = readPolicyReference(
      argument,
      place,
      this.kind.useOptions,
    );
    if (name === undefined || isBareName) return;
    const earlier = this.onDecorators.get(name);
    const defines = Object.keys(options).length > 0;
    if (defines && earlier && Object.keys(earlier.options).length > 0) {
      const cause = `${show(name)} is already defined at ${earlier.place}. Give only its name here`;
      throw new ResilienceConfigError(place, cause);
    }
    if (defines && this.created.has(name)) {
      throw new ResilienceConfigError(
        place,
        `${show(name)} was in use before this definition was found. Put all of its options in the module's ${this.kind.key}`,
      );
    }
    // `{ name }` alone stands for the defaults, unless another place says more.
    if (defines || (!earlier && this.hasDefaults)) this.onDecorators.set(name, { options, place });
  }

  /** Creates every named policy that is known so far, whether or not a method uses it. */
  defineNamed(): void {
    for (const name of this.names) this.byName(name);
  }

  /** Throws for an unknown name, unless policies are off: a unit test need not define them. */
  knows(name: string, place: string): boolean {
    if (this.isDefined(name)) return true;
    if (this.environment.settings.policiesOff) return false;
    throw new ResilienceConfigError(
      place,
      `no policy is named ${show(name)}. Define it on one decorator or in the module's ` +
        `${this.kind.key} (defined: ${listOf(this.names)})`,
    );
  }

  /** `generatedName` is for an argument with no name, which gets a policy of its own. */
  resolve(
    argument: unknown,
    place: string,
    generatedName: string,
  ): Pick<PolicyUse<P>, 'policy' | 'options'> | undefined {
    const { name, options, use } = readPolicyReference(argument, place, this.kind.useOptions);
    if (name === undefined) {
      return { policy: this.generate(generatedName, { ...options, ...use }, place), options: {} };
    }
    if (!this.knows(name, place)) return undefined;
    // The module overrides the decorator that defines a name, even in what belongs to the place.
    const overrides = Object.keys(options).length > 0 ? this.inModule.get(name) : undefined;
    const ownUse = Object.entries(use).filter(([option]) => overrides?.[option] === undefined);
    return { policy: this.byName(name), options: Object.fromEntries(ownUse) };
  }

  private get names(): string[] {
    return [...new Set([...this.inModule.keys(), ...this.onDecorators.keys()])];
  }

  private isDefined(name: string): boolean {
    return this.inModule.has(name) || this.onDecorators.has(name);
  }

  private entryOf(name: string, place: string) {
    const entry = this.created.get(name);
    if (entry) return entry;
    const known = listOf([...this.created.keys()]);
    const cause = `none of the ${this.kind.key} is named ${show(name)} (defined: ${known})`;
    throw new ResilienceConfigError(place, cause);
  }

  private byName(name: string): P {
    const existing = this.created.get(name);
    if (existing) return existing.policy;
    const onDecorator = this.onDecorators.get(name);
    const inModule = this.inModule.get(name);
    const places = [onDecorator?.place, inModule && `ResilienceModule ${this.kind.key}.${name}`];
    const place = places.filter(Boolean).join(', with ');
    const options = { ...onDecorator?.options, ...inModule };
    return this.create({ name, publicName: name, generated: false, place }, options);
  }

  private generate(wanted: string, options: RawOptions, place: string): P {
    const { kind, environment } = this;
    const isTaken = (name: string): boolean => this.created.has(name) || this.isDefined(name);
    if (
      isTaken(wanted) &&
      kind.isShared?.(parseOptions(kind.schema, options, place), environment)
    ) {
      throw new ResilienceConfigError(
        place,
        `its generated name ${show(wanted)} is already taken, so two policies would share their state in Redis. Give one of them a name`,
      );
    }
    let name = wanted;
    for (let copy = 2; isTaken(name); copy++) name = `${wanted}~${copy}`;
    const publicName = `p-${digest(name).slice(0, 10)}`;
    return this.create({ name, publicName, generated: true, place }, options);
  }

  private create(identity: PolicyIdentity, options: RawOptions): P {
    const settings = parseOptions(this.kind.schema, options, identity.place);
    const policy = this.kind.create(identity, settings, this.environment);
    this.created.set(identity.name, { policy, options });
    this.environment.add(policy);
    return policy;
  }
}

function listOf(names: readonly string[]): string {
  return names.map(show).join(', ') || 'none';
}

/** The catalog of each kind of policy. */
export class PolicyCatalogs {
  readonly all: readonly PolicyCatalog[];

  /** `settings` are the module's, which hold each kind's named policies under its `key`. */
  constructor(kinds: readonly PolicyKind[], settings: object, environment: Environment) {
    this.all = kinds.map((kind) => {
      const named = Reflect.get(settings, kind.key) as Record<string, RawOptions> | undefined;
      return new PolicyCatalog(kind, named ?? {}, environment);
    });
  }

  of<P extends Policy>(kind: PolicyKind<P>): PolicyCatalog<P> {
    return this.all.find(
      (catalog) => catalog.kind === (kind as unknown),
    ) as unknown as PolicyCatalog<P>;
  }
}
