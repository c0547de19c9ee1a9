import { ResilienceConfigError } from './config-error.js';
import { digest } from './digest.js';
import { show } from './option-schemas.js';
import type { Feature, RawOptions } from './policy.js';
import { readPolicyName, readPolicyReference, withoutUnset } from './policy-reference.js';

export interface PolicyKind<Policy> {
  /** The module option that holds named policies of this kind. */
  readonly moduleOption: string;
  /** Options that belong to a place of use, and so do not define a policy. */
  readonly useOptions: readonly string[];
  readonly hasRequiredOptions?: boolean;
  readonly feature: Pick<Feature<Policy>, 'define'>;
  /** Whether instances find each other's state by the policy's name. */
  isInRedis?(options: RawOptions): boolean;
}

export interface PolicyUse<Policy> {
  readonly policy: Policy;
  readonly use: RawOptions;
  /** The name that the app gave it. */
  readonly name?: string;
}

interface Definition {
  readonly options: RawOptions;
  readonly place: string;
}

/** Resolves names to the policies of one kind. The same name always gives the same policy. */
export class PolicyCatalog<Policy> {
  private readonly inModule = new Map<string, RawOptions>();
  private readonly onDecorators = new Map<string, Definition>();
  private readonly named = new Map<string, Policy>();
  private readonly generatedNames = new Set<string>();

  constructor(
    moduleSettings: Readonly<Record<string, RawOptions>>,
    private readonly kind: PolicyKind<Policy>,
  ) {
    for (const [text, options] of Object.entries(moduleSettings)) {
      const place = `ResilienceModule ${kind.moduleOption}`;
      const name = readPolicyName(text, place);
      if (this.inModule.has(name))
        throw new ResilienceConfigError(place, `has ${show(name)} twice`);
      this.inModule.set(name, withoutUnset(options));
    }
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
      throw new ResilienceConfigError(
        place,
        `${show(name)} is already defined at ${earlier.place}. Give only its name here`,
      );
    }
    if (defines && this.named.has(name)) {
      throw new ResilienceConfigError(
        place,
        `${show(name)} was in use before this class was found. Put all of its options in the module's ${this.kind.moduleOption}`,
      );
    }
    // `{ name }` alone stands for the defaults, unless another place says more.
    if (defines || (!earlier && !this.kind.hasRequiredOptions))
      this.onDecorators.set(name, { options, place });
  }

  /** Creates every named policy that is known so far, whether or not a method uses it. */
  defineNamed(): void {
    for (const name of this.names) this.byName(name, '');
  }

  has(name: string): boolean {
    return this.inModule.has(name) || this.onDecorators.has(name);
  }

  /** `generatedName` is for an argument with no name, which gets a policy of its own. */
  resolve(argument: unknown, place: string, generatedName: string): PolicyUse<Policy> {
    const { name, options, use } = readPolicyReference(argument, place, this.kind.useOptions);
    if (name === undefined) {
      return { policy: this.generate(generatedName, { ...options, ...use }, place), use: {} };
    }
    // The module overrides the decorator that defines a name, even in what belongs to the place.
    const overrides = Object.keys(options).length > 0 ? this.inModule.get(name) : undefined;
    const ownUse = Object.entries(use).filter(([option]) => overrides?.[option] === undefined);
    return { policy: this.byName(name, place), use: Object.fromEntries(ownUse), name };
  }

  unknownName(name: string, place: string): Error {
    return new ResilienceConfigError(
      place,
      `no policy is named ${show(name)}. Define it on one decorator or in the module's ` +
        `${this.kind.moduleOption} (defined: ${this.names.map(show).join(', ') || 'none'})`,
    );
  }

  private get names(): string[] {
    return [...new Set([...this.inModule.keys(), ...this.onDecorators.keys()])];
  }

  private byName(name: string, usedAt: string): Policy {
    const existing = this.named.get(name);
    if (existing) return existing;
    if (!this.has(name)) throw this.unknownName(name, usedAt);
    const onDecorator = this.onDecorators.get(name);
    const inModule = this.inModule.get(name);
    const places = [
      onDecorator?.place,
      inModule && `ResilienceModule ${this.kind.moduleOption}.${name}`,
    ];
    const place = places.filter(Boolean).join(', with ');
    const identity = { name, publicName: name, generated: false, place };
    const policy = this.kind.feature.define(identity, { ...onDecorator?.options, ...inModule });
    this.named.set(name, policy);
    return policy;
  }

  private generate(wanted: string, options: RawOptions, place: string): Policy {
    const isTaken = (name: string): boolean => this.generatedNames.has(name) || this.has(name);
    if (isTaken(wanted) && this.kind.isInRedis?.(options)) {
      throw new ResilienceConfigError(
        place,
        `its generated name ${show(wanted)} is already taken, so two policies would share their state in Redis. Give one of them a name`,
      );
    }
    let name = wanted;
    for (let copy = 2; isTaken(name); copy++) name = `${wanted}~${copy}`;
    const publicName = `p-${digest(name).slice(0, 10)}`;
    const policy = this.kind.feature.define({ name, publicName, generated: true, place }, options);
    this.generatedNames.add(name);
    return policy;
  }
}
