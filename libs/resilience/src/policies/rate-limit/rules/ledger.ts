import { isRefusal } from '../../../core/errors.js';
import type { MaybePromise } from '../../../core/maybe-promise.js';
import { Charge, type ChargedPolicy } from '../charge.js';
import type { CallEnd, RateLimits } from '../rate-limits.js';
import type { Refusal } from './refusal.js';
import { isByAddress, type Rule } from './rule.js';
import type { Subject } from './subject.js';

const NONE: readonly never[] = [];

type Result = MaybePromise<Charge | undefined>;

const isCharge = (result: Result) => result instanceof Charge;

/** An estimate is for work, so a call that is refused gets it back. */
export function dependsOnOutcome({ policy, actualCost }: Charge | Rule): boolean {
  return policy.settings.count !== 'all' || actualCost !== undefined;
}

/** What one call has been charged, across the points at which its rules are decided. */
export class Ledger {
  charges: readonly Charge[] = NONE;
  private isSettled = false;

  constructor(
    private readonly rateLimits: RateLimits,
    private readonly subject: Subject,
  ) {}

  /** Charges all of `rules` or none, but for a policy that the call has paid. It never throws. */
  decide(rules: readonly Rule[]): MaybePromise<Refusal | undefined> {
    const due = this.charges === NONE ? rules : this.unpaid(rules);
    const results = due.map((rule) => rule.chargeFor(this.subject));
    return results.every(isCharge) ? this.spend(results) : this.spendDue(results);
  }

  /** Gives back the charges of the policies that match. */
  release(matches: (policy: ChargedPolicy) => boolean): void {
    for (const charge of this.charges) {
      if (matches(charge.policy)) this.rateLimits.release(charge);
    }
    this.charges = this.charges.filter(({ policy }) => !matches(policy));
  }

  /** Whether a charge still depends on how the call ends. */
  get isOpen(): boolean {
    return !this.isSettled && this.charges.some(dependsOnOutcome);
  }

  /** Applies `actualCost` to the result of a call that succeeded. It never throws. */
  meter(result: unknown): void {
    for (const charge of this.charges) this.rateLimits.meter(charge, result);
  }

  /** Gives back what was reserved under `actualCost`, for a call whose work never began. */
  releaseEstimates(): void {
    for (const charge of this.charges) if (charge.actualCost) this.rateLimits.release(charge);
  }

  settle(end: CallEnd): void {
    if (this.isSettled) return;
    this.isSettled = true;
    for (const charge of this.charges) {
      if (dependsOnOutcome(charge)) this.rateLimits.settle(charge, end);
    }
  }

  settleError(error: unknown): void {
    this.settle(isRefusal(error) ? 'refused' : 'failure');
  }

  private unpaid(rules: readonly Rule[]): Rule[] {
    return rules.filter((rule) => this.charges.every(({ policy }) => policy !== rule.policy));
  }

  private spendDue(results: Result[]): MaybePromise<Refusal | undefined> {
    if (!results.some((result) => result instanceof Promise))
      return this.spend(results.filter(isCharge));
    return Promise.all(results.map(async (result) => result)).then((charges) =>
      this.spendDue(charges),
    );
  }

  private spend(charges: readonly Charge[]): MaybePromise<Refusal | undefined> {
    if (charges.length === 0) return undefined;
    const answer = this.rateLimits.admit(charges, this.subject);
    if (answer instanceof Promise) return this.recordLater(charges, answer);
    return this.record(charges, answer);
  }

  /** The closure is in a method of its own, so that a synchronous decision allocates none. */
  private recordLater(charges: readonly Charge[], answer: Promise<Refusal | undefined>) {
    return answer.then((refusal) => this.record(charges, refusal));
  }

  private record(charges: readonly Charge[], refusal: Refusal | undefined): Refusal | undefined {
    if (!refusal) this.charges = this.charges === NONE ? charges : [...this.charges, ...charges];
    else if (this.charges !== NONE) this.undoStageOf(refusal.charge);
    return refusal;
  }

  /** A stage can be decided in two steps, early and in a guard; it is still all or nothing. */
  private undoStageOf(refused: Charge): void {
    this.release((policy) => isByAddress(policy) === isByAddress(refused.policy));
    this.settle('refused');
  }
}
