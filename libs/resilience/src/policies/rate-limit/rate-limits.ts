import type { Environment, LifecycleHooks } from '../../core/environment.js';
import { OverloadedError } from '../../core/errors.js';
import { retryAfterMs } from '../../core/failures/retry-after.js';
import { isThenable, type MaybePromise } from '../../core/maybe-promise.js';
import type { PolicyIdentity } from '../../core/policy.js';
import { RedisStores } from '../../redis/redis-stores.js';
import { LATEST } from './algorithms/algorithm.js';
import type { Adjustment, Charge, QuotaStore } from './charge.js';
import { GLOBAL_KEY, kindOfKey, shownKeyOf } from './keys/client-key.js';
import type { ClientName } from './most-refused.js';
import { OpenEstimates } from './open-estimates.js';
import { leftAfter } from './provider-quota.js';
import { RateLimitPolicy } from './rate-limit-policy.js';
import { capacityOf, permitsFrom, type RateLimitSettings } from './rate-limit.settings.js';
import { refusalOf, type Refusal } from './rules/refusal.js';
import type { Subject } from './rules/rule.js';
import { MemoryStore } from './stores/memory/memory-store.js';
import { RedisStore } from './stores/redis/redis-store.js';
import { waits } from './waiting/waiter.js';
import { WaitingRoom } from './waiting/waiting-room.js';

export type CallEnd = 'success' | 'failure' | 'refused';

/** A running call's reports are passed on this often, which is what a killed process can lose. */
const REPORT_EVERY_MS = 1000;
const LONGEST_LABEL = 100;

const isAllowed = ({ decision }: Charge): boolean => decision?.allowed === true;
const paces = ({ settings }: Charge): boolean => settings.paces;
const isDelayed = ({ delayMs, settings }: Charge): boolean => delayMs > 0 && !settings.shadow;

/** All of an application's rate-limit policies, and what can be done with their charges. */
export class RateLimits implements LifecycleHooks {
  readonly byName = new Map<string, RateLimitPolicy>();
  /** Counts the changes to any policy's settings. */
  revision = 0;
  /** The metered calls that have not ended. */
  readonly running = new Set<{ cut(): void }>();
  /** The policies that have been reported for answers that they cannot follow. */
  private readonly unreadable = new Set<object>();
  private readonly store: QuotaStore;
  private readonly room: WaitingRoom;
  private readonly estimates: OpenEstimates;

  constructor(private readonly environment: Environment) {
    const { redis } = environment.service(RedisStores);
    const { clock, settings } = environment;
    this.store = redis
      ? new RedisStore(redis, environment, () => {
          this.room.wakeAll();
        })
      : new MemoryStore(clock, settings.maxKeys);
    this.room = new WaitingRoom(this.store, environment.pauses, this.shuttingDown.bind(this));
    this.estimates = new OpenEstimates(clock, settings.maxKeys);
  }

  define(identity: PolicyIdentity, settings: RateLimitSettings): RateLimitPolicy {
    const quotas = this.store.open(identity.publicName, settings);
    const policy = new RateLimitPolicy(identity, settings, quotas, this.environment.clock, () => {
      this.revision++;
      this.room.wakeAll();
    });
    this.byName.set(identity.name, policy);
    return policy;
  }

  /**
   * Decides one stage, all or nothing, and answers when the call may go on. A policy may appear in
   * it once. It rejects only if the caller gives up or the app closes.
   */
  admit(charges: readonly Charge[], subject?: Subject): MaybePromise<Refusal | undefined> {
    const mayWait = subject?.background !== undefined || charges.some(paces);
    return mayWait ? this.admitInTurn(charges, subject) : this.decide(charges, subject);
  }

  /** As `admit`, with no waiting. It never rejects. */
  decide(charges: readonly Charge[], subject?: Subject): MaybePromise<Refusal | undefined> {
    const answer = this.store.take(charges);
    return answer ? this.concludeLater(answer, charges, subject) : this.conclude(charges, subject);
  }

  /**
   * The time for which a charge that was refused still would be, or 0 if that is not certain. It
   * asks nobody and counts nothing, and brings the charge's decision up to date.
   */
  stillRefuses(charge: Charge): number {
    const { settings, policy } = charge;
    if (settings !== policy.settings || settings.shadow || settings.waitMs > 0) return 0;
    if (!policy.quotas.stillRefuses(charge)) return 0;
    this.estimates.shorten(charge);
    return charge.retryAfterMs;
  }

  countRefusal(charge: Charge, subject?: Subject): void {
    const { policy, key, settings } = charge;
    if (settings.shadow) policy.counts.shadowRefused++;
    else policy.counts.refused++;
    if (!policy.mostRefused.count(key)) policy.mostRefused.add(key, this.nameOf(charge, subject));
    this.environment.events.refused(policy.identity.name, 'rate_limited', settings.shadow);
  }

  /** Ends a call. It keeps its charge or gets it back, by the policy's `count`. */
  settle(charge: Charge, end: CallEnd): void {
    const { count, blockMs } = charge.settings;
    this.estimates.close(charge);
    if (end === 'refused' || count === (end === 'success' ? 'failures' : 'successes')) {
      this.release(charge);
    } else if (count !== 'all' && blockMs > 0 && charge.cost > 0) {
      charge.holder?.confirm?.(charge);
    }
  }

  release(charge: Charge): void {
    if (!charge.holder || charge.reported !== undefined) return;
    charge.release();
    this.estimates.close(charge);
    this.room.wake(charge);
  }

  /**
   * Charges what a call's result says that it cost. If that gives no number the estimate stands,
   * which is reported unless the result is only as far as a stream got.
   */
  meter(charge: Charge, result: unknown, isPartial = false): void {
    const { actualCost, policy, reported } = charge;
    charge.actualCost = undefined;
    if (!actualCost || reported !== undefined) return;
    this.estimates.close(charge);
    const fail = (error: unknown): void => {
      if (!isPartial) this.environment.events.failed(policy.identity.name, error);
    };
    const correct = (value: unknown): void => {
      if (charge.reported !== undefined) return;
      this.correct(charge, permitsFrom('actualCost', value, policy.identity.place));
    };
    try {
      const value = actualCost(result);
      if (isThenable(value)) Promise.resolve(value).then(correct).catch(fail);
      else correct(value);
    } catch (error) {
      fail(error);
    }
  }

  /** Until the total is final, the estimate stays reserved, and only what passes it is charged. */
  report(charge: Charge, total: number, isFinal: boolean): void {
    const now = this.environment.clock.now();
    charge.reported = total;
    charge.isMetered = true;
    if (!isFinal && (total <= charge.cost || now < charge.reportAt)) return;
    charge.reportAt = now + REPORT_EVERY_MS;
    this.estimates.close(charge);
    charge.reopen();
    this.correct(charge, total);
  }

  /** Acts on what a provider has answered to a paced call. */
  heed(charges: readonly Charge[], answer: unknown, isFailure: boolean, headers?: object): void {
    const pauseMs = isFailure ? retryAfterMs(answer) : 0;
    for (const charge of charges) {
      // A probe that fails for another reason says nothing of the pause.
      if (charge.turn?.isProbe && (!isFailure || pauseMs > 0)) {
        void this.adjust(charge.copy(), { action: 'unblock', amount: 0 });
      }
      if (charge.settings.follow && charge.turn?.serial)
        this.follow(charge, answer, isFailure, headers);
    }
    if (pauseMs > 0) this.pause(charges, pauseMs);
  }

  /** Makes a change by hand. The charge then has a decision, unless Redis failed it. */
  adjust(charge: Charge, adjustment: Adjustment): Promise<void> {
    const done = charge.policy.quotas.adjust(charge, adjustment);
    if (adjustment.action !== 'peek') this.room.wake(charge);
    return done;
  }

  /**
   * Lets no call with these keys start for a time, on any instance. A limit on all tenants together
   * is left alone if the call had a tenant, since the provider may have meant only that one.
   */
  pause(charges: readonly Charge[], ms: number): void {
    const enforced = charges.filter(({ settings }) => !settings.shadow);
    const ofTenant = enforced.filter(({ key }) => key !== GLOBAL_KEY);
    for (const charge of ofTenant.length > 0 ? ofTenant : enforced) {
      charge.policy.counts.pauses++;
      void this.adjust(charge.copy(), { action: 'pause', amount: ms });
    }
    this.room.pause(charges);
  }

  drain(): void {
    this.room.reviewAll();
  }

  stopWork(): void {
    this.room.reviewAll();
  }

  /** Sends Redis what it is still owed, so it comes before the connection closes. */
  async close(): Promise<void> {
    this.environment.pauses.close();
    this.stopWork();
    for (const call of this.running) call.cut();
    this.estimates.clear();
    for (const { quotas } of this.byName.values()) quotas.close();
    await this.store.close?.();
  }

  /** Makes an admitted charge's cost `actual`, past the limit if need be. */
  private correct(charge: Charge, actual: number): void {
    const { holder, decision, cost, settings, limit } = charge;
    if (!holder || actual === cost) return;
    // Part of a leaky bucket's turn has no time of its own, and neither has a charge made in steps.
    if (settings.algorithm === 'leaky-bucket' || actual > cost) charge.chargedAt = LATEST;
    holder.correct(charge, actual - cost);
    charge.cost = actual;
    if (decision) {
      decision.used += actual - cost;
      decision.remaining = Math.max(0, capacityOf(settings, limit) - decision.used);
    }
    if (actual < cost) this.room.wake(charge);
  }

  private follow(charge: Charge, answer: unknown, isFailure: boolean, headers?: object): void {
    const { policy, settings, turn } = charge;
    try {
      const left = leftAfter(charge, answer, headers);
      if (!left) return;
      const { remaining, resetMs: amount = settings.windowMs } = left;
      void this.adjust(charge.copy(), {
        action: 'follow',
        amount,
        remaining,
        serial: turn?.serial,
      });
    } catch (error) {
      // A function that is written for results may well throw on an error.
      if (isFailure || this.unreadable.has(policy)) return;
      this.unreadable.add(policy);
      this.environment.events.failed(policy.identity.name, error);
    }
  }

  private admitInTurn(charges: readonly Charge[], subject: Subject | undefined) {
    if (
      this.environment.lifecycle.phase !== 'closed' &&
      charges.some((charge) => waits(charge, subject))
    ) {
      const answer = this.room.take(charges, subject);
      return answer
        ? this.concludeLater(answer, charges, subject)
        : this.conclude(charges, subject);
    }
    const answer = this.store.take(charges);
    return answer
      ? answer.then(() => this.concludeAndDelay(charges, subject))
      : this.concludeAndDelay(charges, subject);
  }

  private concludeAndDelay(charges: readonly Charge[], subject: Subject | undefined) {
    const refusal = this.conclude(charges, subject);
    return refusal || !charges.some(isDelayed) ? refusal : this.delay(charges, subject);
  }

  /** Holds a call until its turn in a leaky bucket. */
  private async delay(charges: readonly Charge[], subject: Subject | undefined) {
    const delayed = charges.filter(isDelayed);
    const { pauses } = this.environment;
    const hangUp = subject?.hangUp?.();
    const { policy, delayMs } = delayed.reduce((a, b) => (b.delayMs > a.delayMs ? b : a));
    policy.counts.waiting++;
    const isDue = await pauses.wait(delayMs, hangUp);
    policy.counts.waiting--;
    if (!isDue) {
      for (const charge of charges) this.release(charge);
      throw hangUp?.isCancelled ? hangUp.reason : this.shuttingDown();
    }
    policy.counts.waited++;
    policy.counts.waitedMs += delayMs;
    subject?.trace?.()?.waited(policy.identity.name, delayMs);
    for (const { decision } of charges) {
      if (decision) decision.resetMs = Math.max(0, decision.resetMs - delayMs);
    }
    return undefined;
  }

  private shuttingDown(): OverloadedError {
    this.environment.events.refused('shutdown', 'shutting_down');
    return new OverloadedError('shutting_down', 'shutdown');
  }

  private concludeLater(answer: Promise<void>, charges: readonly Charge[], subject?: Subject) {
    return answer.then(() => this.conclude(charges, subject));
  }

  private conclude(charges: readonly Charge[], subject: Subject | undefined): Refusal | undefined {
    const refusal = charges.every(isAllowed) ? undefined : refusalOf(charges);
    if (refusal) return this.refuse(refusal, charges, subject);
    for (let index = 0; index < charges.length; index++) {
      const charge = charges[index] as Charge;
      if (charge.decision?.allowed === false) this.countRefusal(charge, subject);
      else charge.policy.counts.allowed++;
      if (charge.isMetered) this.estimates.open(charge);
    }
    return undefined;
  }

  private refuse(refusal: Refusal, charges: readonly Charge[], subject?: Subject): Refusal {
    const { charge, storeUnavailable } = refusal;
    for (const other of charges) other.release();
    if (storeUnavailable) {
      charge.policy.counts.refused++;
      this.environment.events.refused(charge.policy.identity.name, 'store_unavailable');
    } else {
      this.estimates.shorten(charge);
      this.countRefusal(charge, subject);
    }
    return refusal;
  }

  private nameOf({ key, settings, policy }: Charge, subject: Subject | undefined): ClientName {
    let label: unknown;
    try {
      if (subject) label = settings.label?.(...subject.args());
    } catch (error) {
      this.environment.events.failed(policy.identity.name, error);
    }
    const hasLabel = typeof label === 'number' || (typeof label === 'string' && label !== '');
    const isUserId = settings.key === 'user';
    const name = hasLabel ? String(label) : shownKeyOf(key, isUserId);
    const client = name.slice(0, LONGEST_LABEL);
    // A ban on a label, or on an id that was cut or would be trimmed, would ban somebody else.
    const kind = hasLabel || client.trim() !== name ? undefined : kindOfKey(key, isUserId);
    return kind ? { client, kind } : { client };
  }
}
