import type { Clock, Timer } from '../core/clock.js';
import { deferred, ignore } from '../core/promises.js';

/** A shorter wait is not worth giving up a slot for. */
export const LONG_WAIT_MS = 1000;
/** For each slot, how many jobs may wait in place without one. */
const LENDERS_PER_SLOT = 32;
/** The jobs that have the slots may be waiting for a lock that the lender holds. */
const LONGEST_RETURN_MS = 60_000;
/** A job looks again this soon, in case a limit was raised or a circuit reset. */
const LONGEST_PUT_BACK_MS = 300_000;
/** A backlog that must go on waiting would otherwise be fetched and put back without a pause. */
const MOST_RETURNS_IN_A_SECOND = 200;
const LONGEST_HOLD_BACK_MS = 30_000;

/** A running job's slot, in this process or in Redis. */
export interface LendableSlot {
  lend(): void;
  /** Settles when the job has a slot again, ahead of those that have not begun. */
  takeBack(): Promise<void>;
}

/** The bounds on one queue's jobs that must wait, on this instance. */
export class JobWaits {
  private lenders = 0;
  /** For each tenant, since when each of its lenders has waited, the earliest first. */
  private readonly lendersOf = new Map<string | undefined, Map<Lender, number>>();
  /** Those that wait in their slots because too many lend already. */
  private readonly nextLenders = new Set<Lender>();
  private readonly returnsBySecond = new Map<number, number>();

  constructor(
    readonly clock: Clock,
    private readonly concurrency: () => number,
  ) {}

  /** Gives `false` if it may not lend yet. Its `lend` is then called when it may. */
  add(lender: Lender): boolean {
    if (this.lenders >= LENDERS_PER_SLOT * this.concurrency()) {
      this.nextLenders.add(lender);
      return false;
    }
    const ofTenant = this.lendersOf.get(lender.tenant) ?? new Map<Lender, number>();
    this.lendersOf.set(lender.tenant, ofTenant.set(lender, this.clock.now()));
    this.lenders++;
    return true;
  }

  remove(lender: Lender): void {
    this.nextLenders.delete(lender);
    const ofTenant = this.lendersOf.get(lender.tenant);
    if (!ofTenant?.delete(lender)) return;
    if (ofTenant.size === 0) this.lendersOf.delete(lender.tenant);
    this.lenders--;
    const [next] = this.nextLenders;
    if (next && this.nextLenders.delete(next)) next.lend();
  }

  /**
   * How long a tenant's job should stay in storage, or 0 if it may start. A tenant whose jobs all
   * come to wait in place would otherwise use up the lending that the others need.
   */
  holdBackMs(tenant: string | undefined): number {
    const ofTenant = tenant === undefined ? undefined : this.lendersOf.get(tenant);
    if (!ofTenant || ofTenant.size < this.concurrency()) return 0;
    const [since = 0] = ofTenant.values();
    return Math.min(Math.max(this.clock.now() - since, LONG_WAIT_MS), LONGEST_HOLD_BACK_MS);
  }

  /** How long to put back a job that must wait for `waitMs`. */
  putBackMs(waitMs: number): number {
    const { returnsBySecond } = this;
    const now = this.clock.now();
    for (const second of returnsBySecond.keys()) {
      if (second < Math.floor(now / 1000)) returnsBySecond.delete(second);
    }
    for (let delayMs = Math.ceil(Math.min(waitMs, LONGEST_PUT_BACK_MS)); ; delayMs += 1000) {
      const second = Math.floor((now + delayMs) / 1000);
      const returns = returnsBySecond.get(second) ?? 0;
      if (returns >= MOST_RETURNS_IN_A_SECOND) continue;
      returnsBySecond.set(second, returns + 1);
      return delayMs;
    }
  }
}

/** Lends one job's slot during its long waits. Several of its calls may wait at once. */
export class Lender {
  private state: 'holding' | 'lending' | 'returning' | 'ended' = 'holding';
  private waiting = 0;
  private timer: Timer | undefined;
  private returned: Promise<void> | undefined;

  constructor(
    private readonly waits: JobWaits,
    private readonly slot: LendableSlot,
    readonly tenant: string | undefined,
  ) {}

  /** Settles as `wait` does, once the job has its slot. */
  async waitFor<Value>(wait: Promise<Value>, expectedMs: number): Promise<Value> {
    this.waiting++;
    if (expectedMs >= LONG_WAIT_MS) this.lend();
    else this.lendIfStillWaiting();
    try {
      return await wait;
    } finally {
      this.waiting--;
      // It gets in line first, so that it has the slot of a job that may lend in its place.
      if (this.state === 'lending') this.returned = this.takeBack();
      this.stopLending();
      await this.returned;
      this.lendIfStillWaiting();
    }
  }

  lend(): void {
    if (this.state !== 'holding' || !this.waits.add(this)) return;
    this.state = 'lending';
    this.slot.lend();
  }

  end(): void {
    this.state = 'ended';
    this.stopLending();
  }

  private lendIfStillWaiting(): void {
    if (this.waiting === 0 || this.state !== 'holding') return;
    this.timer ??= this.waits.clock.setTimer(this.lend.bind(this), LONG_WAIT_MS);
  }

  private stopLending(): void {
    this.timer?.cancel();
    this.timer = undefined;
    this.waits.remove(this);
  }

  private async takeBack(): Promise<void> {
    this.state = 'returning';
    const goesOn = deferred();
    const timer = this.waits.clock.setTimer(goesOn.resolve, LONGEST_RETURN_MS);
    // It fails only for a job that is cancelled or closing, which should hear of that at once.
    void this.slot
      .takeBack()
      .catch(ignore)
      .then(() => {
        if (this.state === 'returning') this.state = 'holding';
        goesOn.resolve();
      });
    await goesOn.promise;
    timer.cancel();
  }
}
