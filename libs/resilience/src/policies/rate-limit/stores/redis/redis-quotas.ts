import type { RedisConnection } from '../../../../redis/redis-connection.js';
import { LATEST } from '../../algorithms/algorithm.js';
import { ALGORITHMS } from '../../algorithms/algorithms.js';
import type { Adjustment, Charge, ChargeHolder, Quotas } from '../../charge.js';
import { storedKeyOf } from '../../keys/client-key.js';
import type { RateLimitDecision } from '../../rate-limit.options.js';
import type { RateLimitSettings } from '../../rate-limit.settings.js';
import type { MemoryQuotas } from '../memory/memory-store.js';
import { Allowances, type Allowance } from './allowances.js';
import type { Account, Change, Journal } from './journal.js';
import { KnownRefusals } from './known-refusals.js';
import { StandIn } from './stand-in.js';
import { Step, Terms, type Order, type StepSender } from './steps.js';

/** Ends the key that tallies the charges which were kept when their call ended. */
const CONFIRMED = ':kept';
/** A longer window is an allowance to be accounted for, and no longer a guard against floods. */
const LONGEST_SHORT_WINDOW_MS = 3_600_000;

export interface RedisQuotasContext {
  readonly redis: RedisConnection;
  readonly sender: StepSender;
  readonly journal: Journal;
  /** For the refusals and allowances that this instance remembers. */
  readonly maxKeys: number;
}

export class TakeStep extends Step {
  allowance: Allowance | undefined = undefined;
}

/** One policy's quotas in Redis. */
export class RedisQuotas implements Quotas, ChargeHolder, Account {
  /** Whether every change must reach Redis: under a long window, or once a call has been metered. */
  isLedger: boolean;
  readonly refusals: KnownRefusals;
  readonly standIn: StandIn;
  private readonly allowances: Allowances | undefined;
  private readonly keyStart: string;
  private lastTake: Terms | undefined;

  constructor(
    name: string,
    settings: RateLimitSettings,
    readonly local: MemoryQuotas,
    private readonly context: RedisQuotasContext,
  ) {
    const { redis, maxKeys } = context;
    const { calendar, algorithm, windowMs } = settings;
    // With the algorithm and window in the key, two versions of a policy can run side by side.
    const [format, shape] = calendar
      ? ['cal1', calendar.id]
      : ['rl1', `${ALGORITHMS[algorithm].tag}${windowMs}`];
    this.keyStart = [redis.prefix, format, encodeURIComponent(name), shape, '{'].join(':');
    this.isLedger = windowMs > LONGEST_SHORT_WINDOW_MS || settings.actualCost !== undefined;
    this.refusals = new KnownRefusals(redis.clock, maxKeys);
    this.standIn = new StandIn(local, this, redis, local.maxKeys);
    if (settings.consistency === 'eventual') {
      this.allowances = new Allowances(this, redis.clock, maxKeys);
    }
  }

  /** The client is the hash tag, so all of its rules share a Cluster slot. */
  redisKeyOf(key: string): string {
    return `${this.keyStart}${storedKeyOf(key)}}`;
  }

  now({ key }: Charge): number {
    return this.context.redis.deadline(0, this.redisKeyOf(key));
  }

  /** A block can outlast this instance's view of the quota, so a refused client gets no share. */
  takeFromAllowance(charge: Charge): boolean {
    const { allowances, refusals } = this;
    if (!allowances || charge.turn || refusals.standing(charge, charge.cost)) return false;
    return allowances.take(charge);
  }

  takeStep(charge: Charge): TakeStep {
    const allowance = this.allowances?.beforeAsking(charge, charge.cost);
    const redisKey = this.redisKeyOf(charge.key);
    if (this.isLedger) this.context.redis.eviction.watch();
    const receipt = this.isLedger ? this.context.journal.newReceipt(redisKey) : undefined;
    const step = new TakeStep(charge, redisKey, this.termsOfTake(charge), receipt);
    step.allowance = allowance;
    return step;
  }

  /** Gives a charge Redis's answer. */
  hear(step: TakeStep, stage: readonly Charge[]): void {
    const { charge, decision, allowance, receipt } = step;
    const { turn, cost } = charge;
    charge.decision = decision;
    charge.storeFailed = !decision;
    allowance?.answered(cost, decision, this.context.redis.clock);
    this.learn(step, turn ? undefined : stage);
    if (receipt && decision?.allowed) this.context.journal.discard(receipt);
    // It may have been charged. The stand-in charges the call anew, if it lets it pass.
    if (receipt && !decision && cost > 0) this.post(charge, { permits: -cost, undoes: receipt });
    if (!turn || !step.turn) return;
    const [ticket, , serial, isProbe] = step.turn;
    turn.ticket = ticket || turn.ticket;
    turn.serial = serial;
    turn.isProbe = isProbe === 1;
    // The line is kept in memory too, so that it goes on in order if Redis fails.
    this.local.keepPlace(charge, turn, ticket > 0);
  }

  stillRefuses(charge: Charge): boolean {
    const { redis } = this.context;
    const isDown = !redis.available && redis.isDownAt(this.redisKeyOf(charge.key));
    if (isDown && charge.settings.onStoreError !== 'local') return false;
    const known = isDown
      ? this.refusals.standing(charge, charge.cost)
      : this.refusals.recent(charge, [charge]);
    if (known) charge.decision = known;
    if (known || !isDown) return known !== undefined;
    this.standIn.prepare(charge);
    const refuses = this.local.stillRefuses(charge);
    this.standIn.describe(charge);
    return refuses;
  }

  leaveLine(charge: Charge): void {
    const { turn } = charge;
    this.local.leaveLine(charge);
    if (!turn?.ticket) return;
    void this.ask(charge, { action: 'leave', amount: 0, turn }).then((decision) => {
      if (!decision) this.context.redis.presence.disownPlaces();
    });
  }

  correct(charge: Charge, permits: number): void {
    const { chargedAt, settings } = charge;
    this.isLedger ||= charge.isMetered;
    this.refusals.forget(charge.key);
    const isExact = permits < 0 && chargedAt !== LATEST;
    this.report(charge, { permits, isExact, at: isExact ? chargedAt : undefined }, (decision) => {
      const countsHere = settings.onStoreError === 'local' && (permits > 0 || this.isLedger);
      if (!decision && countsHere) this.standIn.note(charge, permits);
    });
  }

  /** Tells Redis of a change, and calls back with its answer to the first try. */
  report(charge: Charge, change: Change, onFirstTry: NonNullable<Change['onFirstTry']>): void {
    const { permits, at } = change;
    if (this.isLedger) {
      this.post(charge, { ...change, onFirstTry });
      return;
    }
    const order: Order =
      permits < 0
        ? { action: 'refund', amount: -permits, chargedAt: at }
        : { action: 'record', amount: permits, lagMs: charge.turn?.lagMs };
    this.send(charge, order, undefined, (decision) => {
      if (!decision) charge.policy.counts.storeErrors++;
      onFirstTry(decision);
    });
  }

  post(charge: Charge, change: Change): void {
    this.context.journal.post(this, charge, change);
  }

  confirm(charge: Charge): void {
    const { cost: amount, settings } = charge;
    const order = { action: 'blockIfSpent', amount, blockMs: settings.blockMs } as const;
    void this.ask(charge, { ...order, onConfirmed: { action: 'record', amount } });
  }

  async adjust(charge: Charge, adjustment: Adjustment): Promise<void> {
    const { action, amount } = adjustment;
    const { settings, policy, key } = charge;
    const givesBack = action === 'reset' || action === 'refund';
    if (givesBack || action === 'unblock') this.refusals.forget(key);
    // What an earlier outage left in memory must not come back with the next one.
    if (action === 'reset' || action === 'unblock') this.local.change(charge, adjustment);
    if (action === 'reset') this.standIn.forget(key);
    const onConfirmed = givesBack && settings.count !== 'all' ? adjustment : undefined;
    const isPosted =
      action === 'refund' && this.isLedger && !onConfirmed && settings.onStoreError !== 'deny';
    charge.decision = await (isPosted
      ? new Promise<RateLimitDecision | undefined>((onFirstTry) => {
          this.post(charge, { permits: -amount, onFirstTry });
        })
      : this.ask(charge, { ...adjustment, onConfirmed }));
    charge.storeFailed = !charge.decision;
    if (!charge.storeFailed) return;
    policy.counts.storeErrors++;
    if (settings.onStoreError !== 'local') return;
    if (isPosted) this.standIn.note(charge, -amount);
    this.standIn.prepare(charge);
    this.local.change(charge, isPosted ? { action: 'peek', amount: 0 } : adjustment);
    this.standIn.describe(charge);
    const known = this.refusals.standing(charge, 1);
    if (known && known.retryAfterMs > charge.retryAfterMs) charge.decision = known;
  }

  /** Makes a change. The decision is absent if Redis failed. */
  send(
    given: Charge,
    order: Order,
    receipt: string | undefined,
    onAnswer: (decision: RateLimitDecision | undefined) => void,
  ): void {
    const { sender, redis } = this.context;
    // Only a decision goes by a share of the limit.
    const charge = given.portion === 1 ? given : given.copy();
    const redisKey = this.redisKeyOf(charge.key);
    const step = new Step(charge, redisKey, this.termsOf(charge, order), receipt);
    const steps = [step];
    if (order.onConfirmed) {
      const terms = this.termsOf(charge, order.onConfirmed);
      steps.unshift(new Step(charge, redisKey + CONFIRMED, terms));
    }
    const allowance = this.allowances?.beforeAsking(charge, 0);
    sender.send(steps, () => {
      this.learn(step);
      allowance?.answered(0, step.decision, redis.clock);
      onAnswer(step.decision);
    });
  }

  forgetAnswers(): void {
    this.refusals.distrust();
  }

  close(): void {
    this.allowances?.close();
    this.refusals.clear();
    this.standIn.close();
  }

  private ask(charge: Charge, order: Order): Promise<RateLimitDecision | undefined> {
    return new Promise((resolve) => {
      this.send(charge, order, undefined, resolve);
    });
  }

  private learn(step: Step, stage?: readonly Charge[]): void {
    const { charge, decision, isBlocked } = step;
    this.refusals.hear(charge, step, stage);
    if (decision) this.standIn.remember(charge, decision, isBlocked);
  }

  private termsOf(charge: Charge, order: Order): Terms {
    return new Terms(charge, order, charge.calendar?.periodAt(this.context.redis.deadline(0)));
  }

  /** Most calls have the terms of the one before them. */
  private termsOfTake(charge: Charge): Terms {
    const { redis } = this.context;
    const { presence } = redis;
    const { settings, limit, cost: amount, turn, calendar } = charge;
    const blockMs = charge.refusalBlocks ? settings.blockMs : 0;
    if (turn) {
      presence.stayBusy();
      charge.portion = turn.isOutbound ? presence.portionBack : 1;
      const { owner } = presence;
      const { lagMs } = turn;
      return this.termsOf(charge, { action: 'take', amount, blockMs, turn, lagMs, owner });
    }
    const last = this.lastTake;
    const isSame =
      last?.settings === settings &&
      last.limit === limit &&
      last.order.amount === amount &&
      last.order.blockMs === blockMs &&
      last.period === calendar?.periodAt(redis.deadline(0));
    return isSame
      ? last
      : (this.lastTake = this.termsOf(charge, { action: 'take', amount, blockMs }));
  }
}
