import type { CostMeter } from '../../../core/calls/call.js';
import type { MaybePromise } from '../../../core/maybe-promise.js';
import type { RateLimits } from '../rate-limits.js';
import { Ledger } from './ledger.js';
import type { Refusal } from './refusal.js';
import { isByAddress, type Rule, type Subject } from './rule.js';

/** The points at which a handler's rules are decided, in order. */
export const POINT = { early: 0, beforeGuards: 1, afterGuards: 2 } as const;

export type Point = (typeof POINT)[keyof typeof POINT];

export interface StagedRules {
  readonly all: readonly Rule[];
  readonly at: Readonly<Record<Point, readonly Rule[]>>;
}

function pointOf({ early, policy }: Rule): Point {
  if (early) return POINT.early;
  return isByAddress(policy) ? POINT.beforeGuards : POINT.afterGuards;
}

export function stageRules(all: readonly Rule[]): StagedRules {
  const at = (point: Point) => all.filter((rule) => pointOf(rule) === point);
  return { all, at: [at(POINT.early), at(POINT.beforeGuards), at(POINT.afterGuards)] };
}

/** The rules for a path with no handler, where no overall budget is spent unless it is early. */
export function rulesForUnmatchedRoutes(rules: readonly Rule[]): Rule[] {
  return rules
    .filter(({ early, policy }) => early || policy.settings.key !== 'global')
    .map((rule) => (rule.early ? rule : rule.forUnmatchedRoute()));
}

/** The ledger of a handler's call. Each point is decided once, however many guards ask. */
export class StagedLedger extends Ledger {
  private nextPoint: number = POINT.early;

  constructor(
    rateLimits: RateLimits,
    subject: Subject,
    private rules: StagedRules,
  ) {
    super(rateLimits, subject);
  }

  /** Decides every rule that is due by `point` and has not been decided. */
  decideUpTo(point: Point): MaybePromise<Refusal | undefined> {
    while (this.nextPoint <= point) {
      const rules = this.rules.at[this.nextPoint++ as Point];
      const decision = rules.length === 0 ? undefined : this.decide(rules);
      if (decision instanceof Promise) return this.resume(decision, point);
      if (decision) return decision;
    }
    return undefined;
  }

  /** The handler is about to run. */
  beginHandler(): CostMeter | undefined {
    return this.begin(this.rules.all, undefined);
  }

  /** For a call that reached another handler than was foreseen, as after a rewrite. */
  switchTo(rules: StagedRules): void {
    this.rules = rules;
    this.nextPoint = POINT.early;
    this.release((policy) => rules.all.every((rule) => rule.policy !== policy));
  }

  private resume(
    decision: Promise<Refusal | undefined>,
    point: Point,
  ): Promise<Refusal | undefined> {
    return decision.then((refusal) => refusal ?? this.decideUpTo(point));
  }
}
