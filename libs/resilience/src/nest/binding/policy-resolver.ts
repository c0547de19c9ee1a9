import type { QueuePolicy } from '../../policies/backpressure/queues.js';
import type { CircuitPolicy } from '../../policies/circuit-breaker/circuits.js';
import { ResilienceConfigError } from '../../core/config-error.js';
import type { Declaration, DecoratorName } from '../decorators/declarations.js';
import { oneOf, parseOptions } from '../../core/option-schemas.js';
import { PRIORITIES, type PriorityLevel } from '../../core/priority.js';
import { Rule } from '../../policies/rate-limit/rules/rule.js';
import type { RetryPolicy } from '../../policies/retry/retry-policy.js';
import type { Catalogs } from './catalogs.js';
import type { PolicyCatalog, PolicyUse } from '../../core/policy-catalog.js';
import { readPolicyName } from '../../core/policy-reference.js';

/** The declarations that reach one method: its classes', from the furthest parent in, then its own. */
export type Levels = readonly (readonly Declaration[])[];

export interface MethodPolicies {
  readonly rules: readonly Rule[];
  readonly circuit: PolicyUse<CircuitPolicy> | undefined;
  readonly retry: PolicyUse<RetryPolicy> | undefined;
  readonly queue: PolicyUse<QueuePolicy> | undefined;
  readonly priority: PriorityLevel | undefined;
}

const prioritySchema = oneOf(PRIORITIES);

/** Rate limits add up from level to level. Of every other decorator, the nearest wins. */
export function resolvePolicies(
  catalogs: Catalogs,
  methodName: string,
  levels: Levels,
  inherited: readonly Rule[],
): MethodPolicies {
  const resolve = <Policy>(decorator: DecoratorName, catalog: PolicyCatalog<Policy>) => {
    const declaration = nearest(decorator, levels);
    return declaration && catalog.resolve(declaration.args[0], declaration.place, methodName);
  };
  const priority = nearest('Priority', levels);
  return {
    rules: resolveRules(catalogs, methodName, levels, inherited),
    circuit: resolve('CircuitBreaker', catalogs.CircuitBreaker),
    retry: resolve('Retry', catalogs.Retry),
    queue: resolve('Backpressure', catalogs.Backpressure),
    priority: priority && parseOptions(prioritySchema, priority.args[0], priority.place),
  };
}

function only(decorator: DecoratorName, level: readonly Declaration[]): Declaration[] {
  return level.filter((declaration) => declaration.decorator === decorator);
}

function nearest(decorator: DecoratorName, levels: Levels): Declaration | undefined {
  const [first, second] =
    levels.map((level) => only(decorator, level)).findLast(({ length }) => length > 0) ?? [];
  if (second) throw new ResilienceConfigError(second.place, 'can be used only once in one place');
  return first;
}

export function resolveRules(
  { RateLimit: catalog }: Catalogs,
  methodName: string,
  levels: Levels,
  inherited: readonly Rule[] = [],
): readonly Rule[] {
  let rules = inherited;
  let unnamed = 0;
  for (const level of levels) {
    for (const { args, place } of only('SkipRateLimit', level)) {
      const names = args.map((name) => readPolicyName(name, place));
      const unknown = names.find((name) => !catalog.has(name));
      if (unknown !== undefined) throw catalog.unknownName(unknown, place);
      rules = rules.filter(
        ({ policy }) => names.length > 0 && !names.includes(policy.identity.name),
      );
    }
    for (const { args, place } of only('RateLimit', level)) {
      for (const argument of args) {
        const generatedName = unnamed === 0 ? methodName : `${methodName}#${unnamed + 1}`;
        const { policy, use } = catalog.resolve(argument, place, generatedName);
        if (policy.identity.generated) unnamed++;
        // A policy named at two levels is charged once, at the nearer one's cost.
        rules = [...rules.filter((rule) => rule.policy !== policy), Rule.at(place, policy, use)];
      }
    }
  }
  return rules;
}
