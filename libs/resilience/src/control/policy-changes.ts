import { ResilienceConfigError } from '../core/config-error.js';
import type { Environment, LifecycleHooks } from '../core/environment.js';
import type { PolicyCatalog, PolicyCatalogs } from '../core/policy-catalog.js';
import type { Policy, RawOptions } from '../core/policy.js';
import { backpressure } from '../jobs/backpressure.kind.js';
import { circuitBreaker } from '../policies/circuit-breaker/circuit-breaker.kind.js';
import type { Change } from './change.js';
import { Changes } from './changes.js';
import { Fleet } from './fleet.js';

/** A policy to act on, and for an override its new options. */
interface Proposal {
  /** The key of its kind, such as `queues`. */
  readonly kind: string;
  readonly name: string;
  readonly options?: RawOptions;
  readonly place: string;
}

export function findPolicy<P extends Policy>(catalog: PolicyCatalog<P>, name: string) {
  return catalog.all().find(({ identity }) => identity.name === name);
}

/** Keeps this instance's policies in line with the changes in force. */
export class PolicyChanges implements LifecycleHooks {
  private readonly changes: Changes;
  private readonly fleet: Fleet;
  private readonly seen = new WeakSet<Policy>();
  /** The overrides that each policy runs with. */
  private readonly applied = new WeakMap<Policy, string>();

  constructor(
    private readonly environment: Environment,
    private readonly catalogs: PolicyCatalogs,
  ) {
    this.changes = environment.service(Changes);
    this.fleet = environment.service(Fleet);
    this.changes.onChange((change) => {
      if (change.action === 'override' || change.action === 'revert') this.applyOverrides();
      else this.applySwitch(change);
    });
    environment.add(this);
    this.fleet.answer('check', (proposal) => this.faultOf(proposal as Proposal));
  }

  /** Throws unless the policy can take the change: here, or else on the instances that have it. */
  async check(proposal: Proposal): Promise<void> {
    const catalog = this.catalogOf(proposal.kind);
    if (catalog && !findPolicy(catalog, proposal.name)) {
      const { answers } = await this.fleet.ask<string>('check', proposal);
      const fault = answers.find(({ value }) => value !== '')?.value;
      if (fault) throw new ResilienceConfigError(proposal.place, fault);
      if (answers.length > 0) return;
    }
    this.checkHere(proposal);
  }

  /** A policy that was made after the boot takes the changes before it starts any work. */
  startWork(): void {
    const fresh = this.catalogs.all.flatMap((catalog) =>
      catalog
        .all()
        .filter((policy) => !this.seen.has(policy) && this.seen.add(policy))
        .map(({ identity }) => `${catalog.kind.key}:${identity.name}`),
    );
    if (fresh.length > 0) this.applyOverrides();
    for (const change of fresh.flatMap((key) => this.changes.get(key) ?? [])) {
      this.applySwitch(change);
    }
  }

  private catalogOf(kind: string): PolicyCatalog | undefined {
    return this.catalogs.all.find((catalog) => catalog.kind.key === kind);
  }

  private checkHere({ kind, name, options, place }: Proposal): void {
    const earlier = layersOf(this.changes.list('override'), kind, name);
    if (options) this.catalogOf(kind)?.prepareUpdate(name, merge([...earlier, options]), place);
    else this.catalogOf(kind)?.get(name, place);
  }

  /** Empty if there is none, and `undefined` if the policy is not here. */
  private faultOf(proposal: Proposal): string | undefined {
    const catalog = this.catalogOf(proposal.kind);
    if (!catalog || !findPolicy(catalog, proposal.name)) return undefined;
    try {
      this.checkHere(proposal);
      return '';
    } catch (error) {
      return (error as Error).message.replace(`${proposal.place}: `, '');
    }
  }

  private applyOverrides(): void {
    const overrides = this.changes.list('override');
    for (const catalog of this.catalogs.all) {
      for (const policy of catalog.all()) {
        const layers = layersOf(overrides, catalog.kind.key, policy.identity.name);
        const summary = JSON.stringify(layers);
        if (summary === (this.applied.get(policy) ?? '[]')) continue;
        this.applied.set(policy, summary);
        this.update(catalog, policy.identity.name, layers);
      }
    }
  }

  /** A deploy, or the end of another override, can leave one that no longer fits. It is skipped. */
  private update(catalog: PolicyCatalog, name: string, layers: RawOptions[]): void {
    const place = `An override of ${catalog.kind.key}.${name} is not applied here`;
    let options: RawOptions = {};
    let apply = catalog.prepareUpdate(name, options, place);
    for (const layer of layers) {
      try {
        apply = catalog.prepareUpdate(name, { ...options, ...layer }, place);
        options = { ...options, ...layer };
      } catch (error) {
        this.environment.events.failed('control', error);
      }
    }
    apply();
  }

  private applySwitch({ action, target }: Change): void {
    if (action === 'pause' || action === 'resume') {
      findPolicy(this.catalogs.of(backpressure), target)?.[action]();
    } else if (action === 'force-open' || action === 'reset') {
      findPolicy(this.catalogs.of(circuitBreaker), target)?.[
        action === 'reset' ? action : 'forceOpen'
      ]();
    }
  }
}

function layersOf(overrides: readonly Change[], kind: string, name: string): RawOptions[] {
  return overrides
    .flatMap(({ options }) => Object.entries(options?.[kind] ?? {}))
    .filter(([policy]) => policy === name)
    .map(([, layer]) => layer);
}

function merge(layers: RawOptions[]): RawOptions {
  return Object.assign({}, ...layers) as RawOptions;
}
