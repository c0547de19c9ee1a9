import type { CostMeter } from '../../../core/calls/call.js';
import { CALLERS_DEADLINE } from '../../../core/calls/deadline.js';
import { isRefusal, ResilienceError } from '../../../core/errors.js';
import { fieldsOf } from '../../../core/failures/error-fields.js';
import type { MaybePromise } from '../../../core/maybe-promise.js';
import { Charge, type ChargedPolicy } from '../charge.js';
import type { CallEnd, RateLimits } from '../rate-limits.js';
import type { Refusal } from './refusal.js';
import { isByAddress, type Rule, type Subject } from './rule.js';

const NONE: readonly never[] = [];

type Result = MaybePromise<Charge | undefined>;

const isCharge = (result: Result) => result instanceof Charge;

/** An estimate is for work, so a call that is refused gets it back. */
function dependsOnOutcome({ policy, isMetered }: Charge): boolean {
  return policy.settings.count !== 'all' || isMetered;
}

/** Whether the caller's own deadline passed, or the app turned the request down with one of Nest's exceptions. */
export function isCallersDoing(error: unknown): boolean {
  const { getStatus, getError } = fieldsOf(error);
  if (error instanceof ResilienceError) return error.policy === CALLERS_DEADLINE;
  return typeof getStatus === 'function'
    ? getStatus.call(error) < 500
    : typeof getError === 'function';
}

/** Timers and sockets may keep it long after its call, so it lets go of the call when that is over. */
class Meter implements CostMeter {
  constructor(
    private ledger: Ledger | undefined,
    private outer: CostMeter | undefined,
  ) {}

  report(policy: string, total: number): boolean {
    const isOwn = this.ledger?.report(policy, total) === true;
    return isOwn || this.outer?.report(policy, total) === true;
  }

  close(): void {
    this.ledger = this.outer = undefined;
  }
}

/** What one call has been charged, across the points at which its rules are decided. */
export class Ledger {
  charges: readonly Charge[] = NONE;
  private isSettled = false;
  private isMetered = false;
  /** The rules that `reportCost` may name. */
  private reportable: readonly Rule[] = NONE;
  private meter: Meter | undefined = undefined;
  /** Set once a stream has given a value, until that has been metered. */
  private output: { last: unknown } | undefined = undefined;
  private work: 'running' | 'ended' | 'cut' = 'running';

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
    return !this.isSettled && (this.isMetered || this.charges.some(dependsOnOutcome));
  }

  /** Its work begins. Gives the meter for `reportCost`, if any of its rules takes reports. */
  begin(rules: readonly Rule[], outer: CostMeter | undefined): CostMeter | undefined {
    this.reportable = rules.filter(({ takesReports }) => takesReports);
    this.isMetered = this.reportable.length > 0 || this.charges.some(({ isMetered }) => isMetered);
    if (this.isMetered) this.rateLimits.running.add(this);
    return this.reportable.length > 0 ? (this.meter = new Meter(this, outer)) : outer;
  }

  /** Gives whether the call is under a rule of that name, even if it is exempt from it. */
  report(name: string, total: number): boolean {
    const rule = this.reportable.find(({ policy }) => policy.identity.name === name);
    if (!rule) return false;
    rule.hasReported = true;
    const charge = this.charges.find(({ policy }) => policy === rule.policy);
    // After the end, nothing else would pass it on.
    if (charge) this.rateLimits.report(charge, total, this.isSettled || this.work === 'cut');
    return true;
  }

  gave(last: unknown): void {
    if (this.isMetered) this.output = { last };
  }

  /** Charges what the result says that the call cost. It never throws. */
  succeeded(result: unknown): void {
    for (const charge of this.charges) {
      this.rateLimits.meter(charge, result, this.work === 'cut');
    }
    this.end();
  }

  /** For a result that stands for a failure of the server, such as a response of 503. */
  failedSilently(): void {
    this.releaseEstimates();
    this.end();
  }

  /** For a result that says nothing of the cost, such as a stream of bytes. */
  end(): void {
    this.output = undefined;
    if (this.work === 'running') this.work = 'ended';
    this.chargeReports();
  }

  /** Charges what was delivered. A call that the server failed before anything was costs nothing. */
  failed(error: unknown, keepsEstimate: boolean): void {
    if (!keepsEstimate && !this.output && !isCallersDoing(error)) this.releaseEstimates();
    this.meterOutput();
    this.end();
  }

  /** The caller has left. It is charged what it got, and whatever the work goes on to report. */
  cut(): void {
    this.work = 'cut';
    this.meterOutput();
    this.chargeReports();
  }

  /** Gives back what a metered call had reserved. */
  releaseEstimates(): void {
    for (const charge of this.charges) if (charge.estimate > 0) this.rateLimits.release(charge);
  }

  settle(end: CallEnd): void {
    if (this.isSettled) return;
    this.isSettled = true;
    this.chargeReports();
    for (const charge of this.charges) {
      if (dependsOnOutcome(charge)) this.rateLimits.settle(charge, end);
    }
  }

  settleError(error: unknown): void {
    this.settle(isRefusal(error) ? 'refused' : 'failure');
  }

  private meterOutput(): void {
    const { output } = this;
    this.output = undefined;
    if (output) for (const charge of this.charges) this.rateLimits.meter(charge, output.last, true);
  }

  private chargeReports(): void {
    if (!this.isMetered) return;
    for (const charge of this.charges) {
      if (charge.reported !== undefined) this.rateLimits.report(charge, charge.reported, true);
    }
    if (this.isSettled || this.work === 'cut') this.rateLimits.running.delete(this);
    if (this.isSettled && this.work === 'ended') this.meter?.close();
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
