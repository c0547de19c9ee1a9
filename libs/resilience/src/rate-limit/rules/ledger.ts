import { RESTART_AS_STREAM } from '../../common/call.js';
import { isRefusal, OverloadedError } from '../../common/errors.js';
import { andThen, mapSettled, type MaybePromise } from '../../common/maybe-promise.js';
import type { Pauses } from '../../common/pauses.js';
import type { Charge, Verdict } from '../charge.js';
import type { RateLimits } from '../rate-limits.js';
import type { Refusal } from './refusal.js';
import type { Rule } from './rule.js';
import type { Subject } from './subject.js';

export type Outcome = 'success' | 'failure' | 'refused';

export interface Limiting {
  readonly rateLimits: RateLimits;
  readonly pauses: Pauses;
}

export interface LedgerEntry {
  readonly rule: Rule;
  readonly charge: Charge;
}

/** What one call has been charged, across the points at which its rules are decided. */
export class Ledger {
  entries: readonly LedgerEntry[] = [];
  private readonly decided: (readonly Rule[])[] = [];

  constructor(
    private readonly limiting: Limiting,
    private readonly subject: Subject,
  ) {}

  /** Charges all of `rules` or none. A rule that the call has already met is not charged again. */
  decide(rules: readonly Rule[]): MaybePromise<Refusal | undefined> {
    if (rules.length === 0 || this.decided.includes(rules)) return undefined;
    this.decided.push(rules);
    const due = this.entries.length === 0 ? rules : rules.filter((rule) => !this.hasPaid(rule));
    return andThen(
      mapSettled(due, (rule) => rule.chargeFor(this.subject)),
      (results) => {
        const charges = results.filter((charge) => charge !== undefined);
        if (charges.length === 0) return undefined;
        return andThen(this.limiting.rateLimits.decide(charges), (verdict) =>
          this.record(due, results, verdict),
        );
      },
    );
  }

  /** Gives back the charges of the rules that match. */
  release(matches: (rule: Rule) => boolean): void {
    this.entries = this.entries.filter(({ rule, charge }) => {
      if (matches(rule)) this.limiting.rateLimits.release(charge);
      return !matches(rule);
    });
  }

  /** Whether a charge still depends on how the call ends. */
  get isOpen(): boolean {
    return this.entries.some(({ rule }) => rule.policy.settings.count !== 'all');
  }

  settle(outcome: Outcome): void {
    for (const { rule, charge } of this.entries) {
      if (rule.policy.settings.count !== 'all') this.limiting.rateLimits.settle(charge, outcome);
    }
    this.entries = [];
  }

  settleError(error: unknown): void {
    if (error === RESTART_AS_STREAM) this.release(() => true);
    else this.settle(isRefusal(error) ? 'refused' : 'failure');
  }

  private hasPaid({ policy }: Rule): boolean {
    return this.entries.some(({ rule }) => rule.policy === policy);
  }

  private record(
    rules: readonly Rule[],
    charges: readonly (Charge | undefined)[],
    { refusedBy, storeUnavailable, delayMs }: Verdict,
  ): MaybePromise<Refusal | undefined> {
    if (refusedBy) {
      // A stage can be decided in two steps, early and in a guard; it is still all or nothing.
      const stage = rules[charges.indexOf(refusedBy)]?.byAddress;
      this.release((rule) => rule.byAddress === stage);
      this.settle('refused');
      return { charge: refusedBy, storeUnavailable };
    }
    const entries = [...this.entries];
    rules.forEach((rule, index) => {
      const charge = charges[index];
      if (charge) entries.push({ rule, charge });
    });
    this.entries = entries;
    return delayMs > 0 ? this.waitForTurn(delayMs) : undefined;
  }

  private async waitForTurn(delayMs: number): Promise<undefined> {
    const { pauses } = this.limiting;
    const cancellation = this.subject.cancellation?.();
    await pauses.wait(delayMs, cancellation);
    if (cancellation?.cancelled) throw cancellation.reason;
    if (pauses.closed) throw new OverloadedError('shutting_down', 'shutdown');
    return undefined;
  }
}
