import type { Rule } from './rule.js';

/** A handler's rules, by the point at which each is decided. */
export interface StagedRules {
  readonly all: readonly Rule[];
  /** Before the body is read. */
  readonly early: readonly Rule[];
  /** Before the app's guards. */
  readonly beforeGuards: readonly Rule[];
  readonly afterGuards: readonly Rule[];
}

export function stageRules(all: readonly Rule[]): StagedRules {
  const late = all.filter((rule) => !rule.early);
  return {
    all,
    early: all.filter((rule) => rule.early),
    beforeGuards: late.filter((rule) => rule.byAddress),
    afterGuards: late.filter((rule) => !rule.byAddress),
  };
}
