import { ResilienceConfigError } from '../../core/config-error.js';
import type { PolicyCatalog, PolicyCatalogs } from '../../core/policy-catalog.js';
import { readPolicyName } from '../../core/policy-reference.js';
import type { PolicyUse } from '../../core/policy.js';
import type { Declaration } from '../decorators/policy-host.js';

/** The declarations that reach one method: its classes', from the furthest parent in, then its own. */
export type Levels = readonly (readonly Declaration[])[];

export interface DeclaredUse extends PolicyUse {
  readonly declaration: Declaration;
}

/** Notes the names that a declaration defines. */
export function collect(catalogs: PolicyCatalogs, { decorator, args, place }: Declaration): void {
  const catalog = catalogs.all.find(({ kind }) => kind.decorator === decorator);
  if (!catalog && !['Priority', 'Deadline'].includes(decorator) && !decorator.startsWith('Skip')) {
    throw new ResilienceConfigError(place, 'would do nothing: its kind is not in POLICY_KINDS');
  }
  if (catalog?.kind.accumulates && args.length === 0) {
    throw new ResilienceConfigError(place, "needs a rule, such as { limit: 100, window: '1m' }");
  }
  for (const argument of args) catalog?.collect(argument, place);
}

/** The policies of one method. `inherited` are the module's. */
export function resolveUses(
  catalogs: PolicyCatalogs,
  methodName: string,
  levels: Levels,
  inherited: readonly DeclaredUse[] = [],
): DeclaredUse[] {
  return catalogs.all.flatMap((catalog) => {
    const { kind } = catalog;
    const useOf = (declaration: Declaration, argument: unknown, generatedName: string) => {
      const { place } = declaration;
      const resolved = catalog.resolve(argument, place, generatedName);
      const isInherited = !levels.at(-1)?.includes(declaration);
      return resolved ? [{ ...resolved, kind, place, isInherited, declaration }] : [];
    };
    if (!kind.accumulates) {
      const declaration = nearest(kind.decorator, levels);
      return declaration ? useOf(declaration, declaration.args[0], methodName) : [];
    }

    let uses = inherited.filter((use) => use.kind === kind);
    let unnamed = 0;
    for (const level of levels) {
      for (const skip of only(`Skip${kind.decorator}`, level)) uses = without(skip, uses, catalog);
      for (const declaration of only(kind.decorator, level)) {
        for (const argument of declaration.args) {
          const generatedName = unnamed === 0 ? methodName : `${methodName}#${unnamed + 1}`;
          for (const use of useOf(declaration, argument, generatedName)) {
            if (use.policy.identity.generated) unnamed++;
            // A policy named at two levels applies once, with the nearer one's options.
            uses = [...uses.filter(({ policy }) => policy !== use.policy), use];
          }
        }
      }
    }
    return uses;
  });
}

export function nearest(decorator: string, levels: Levels): Declaration | undefined {
  const [first, second] =
    levels.map((level) => only(decorator, level)).findLast(({ length }) => length > 0) ?? [];
  if (second) throw new ResilienceConfigError(second.place, 'can be used only once in one place');
  return first;
}

function only(decorator: string, level: readonly Declaration[]): Declaration[] {
  return level.filter((declaration) => declaration.decorator === decorator);
}

function without({ args, place }: Declaration, uses: DeclaredUse[], catalog: PolicyCatalog) {
  const names = args.map((name) => readPolicyName(name, place));
  for (const name of names) catalog.knows(name, place);
  return uses.filter(({ policy }) => names.length > 0 && !names.includes(policy.identity.name));
}
