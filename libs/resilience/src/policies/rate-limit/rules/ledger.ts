import { WITHDRAWN } from '../../../core/calls/cancellation.js';
import { isRefusal } from '../../../core/errors.js';
import { mapSettled, type MaybePromise } from '../../../core/maybe-promise.js';
import type { Charge, Verdict } from '../charge.js';
import type { RateLimitPolicy } from '../rate-limit-policy.js';
import type { RateLimits } from '../rate-limits.js';
import type { Refusal } from './refusal.js';
import { isByAddress, type Rule } from './rule.js';
import type { Subject } from './subject.js';

export type Outcome = 'success' | 'failure' | 'refused';

const NONE: readonly never[] = [];

const chargeFor = (rule: Rule, subject: Subject) => rule.chargeFor(subject);
const isDue = (charge: Charge | undefined) => charge !== undefined;

export function dependsOnOutcome({ policy }: Charge | Rule): boolean {
  return policy.settings.count !== 'all';
}

/** What one call has been charged, across the points at which its rules are decided. */
export class Ledger {
  charges: readonly Charge[] = NONE;

  constructor(
    private readonly rateLimits: RateLimits,
    private readonly subject: Subject,
  ) {}

  /** Charges all of `rules` or none. A policy that the call has already paid is left out. */
  decide(rules: readonly Rule[]): MaybePromise<Refusal | undefined> {
    const due = this.charges === NONE ? rules : this.unpaid(rules);
    const charges = mapSettled(due, chargeFor, this.subject);
    return Array.isArray(charges) ? this.spend(charges) : this.spendLater(charges);
  }

  /** Gives back the charges of the policies that match. */
  release(matches: (policy: RateLimitPolicy) => boolean): void {
    for (const charge of this.charges) {
      if (matches(charge.policy)) this.rateLimits.release(charge);
    }
    this.charges = this.charges.filter(({ policy }) => !matches(policy));
  }

  /** Whether a charge still depends on how the call ends. */
  get isOpen(): boolean {
    return this.charges.some(dependsOnOutcome);
  }

  settle(outcome: Outcome): void {
    for (const charge of this.charges) {
      if (dependsOnOutcome(charge)) this.rateLimits.settle(charge, outcome);
    }
    this.charges = NONE;
  }

  settleError(error: unknown): void {
    if (error === WITHDRAWN) this.release(() => true);
    else this.settle(isRefusal(error) ? 'refused' : 'failure');
  }

  private unpaid(rules: readonly Rule[]): Rule[] {
    return rules.filter((rule) => this.charges.every(({ policy }) => policy !== rule.policy));
  }

  private spend(results: readonly (Charge | undefined)[]): MaybePromise<Refusal | undefined> {
    const charges = results.every(isDue) ? results : results.filter(isDue);
    if (charges.length === 0) return undefined;
    const verdict = this.rateLimits.decide(charges);
    if (verdict instanceof Promise) return this.recordLater(charges, verdict);
    return this.record(charges, verdict);
  }

  // The closures are in methods of their own, so that a synchronous decision allocates none.

  private spendLater(results: Promise<(Charge | undefined)[]>): Promise<Refusal | undefined> {
    return results.then((charges) => this.spend(charges));
  }

  private recordLater(
    charges: readonly Charge[],
    verdict: Promise<Verdict>,
  ): Promise<Refusal | undefined> {
    return verdict.then((settled) => this.record(charges, settled));
  }

  private record(charges: readonly Charge[], verdict: Verdict): MaybePromise<Refusal | undefined> {
    const { refusedBy, storeUnavailable, delayMs } = verdict;
    if (refusedBy) {
      if (this.charges !== NONE) this.undoStageOf(refusedBy);
      return { charge: refusedBy, storeUnavailable };
    }
    this.charges = this.charges === NONE ? charges : [...this.charges, ...charges];
    if (delayMs === 0) return undefined;
    return this.rateLimits.waitForTurn(delayMs, this.subject.cancellation?.());
  }

  /** A stage can be decided in two steps, early and in a guard; it is still all or nothing. */
  private undoStageOf(refused: Charge): void {
    this.release((policy) => isByAddress(policy) === isByAddress(refused.policy));
    this.settle('refused');
  }
}
